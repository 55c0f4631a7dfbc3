"""Query parameters that are used only for campaign and click tracking."""

import re

TRACKING_PARAMETER = re.compile(
    r"(?:utm_\w+|pk_\w+|mtm_\w+|mc_[ce]id|_ga|_gl|_hsenc|_hsmi|mkt_tok|igshid|srsltid"
    r"|[gw]braid|(?:g|d|fb|ms|y|tt|tw)clid)(?:=|$)"
)
