"""Masks text that changes between visits without an edit: ages, counters, times and tokens.

A number in a sentence is never masked. Only a short line that reads like a byline or a label is.
"""

import re

from webatlas.core.parsing.tracking import TRACKING_PARAMETER

_MAX_LABEL_LENGTH = 200
_DATE_WORDS = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?"
    r"|fri|sat(?:ur)?|sun)(?:day)?|utc|gmt|[ecmp][sd]t|ces?t|[ap]m|at|on|in|of|ms|seconds?"
)
_DATE = rf"(?:\W+|\d+(?:st|nd|rd|th|ms|[tzs])?|(?:{_DATE_WORDS})\b)++"
# A template's label, such as "Last updated", followed by a date, a time or a token.
_TIMESTAMP_OR_ID = re.compile(
    r"(?:©|\(c\)|\bcopyright|\blast (?:updated?|modified|changed|edited|reviewed|built|generated)"
    r"|(?:^\W*|\bpage (?:was )?)(?:updated|generated|rendered|served|built|printed|retrieved)"
    r"|^\W*(?:today is|today's date|today:|(?:current|server|local) (?:date|time)|it is currently"
    rf"|the time now is|stand:|zuletzt \w+ am|dernière mise à jour)){_DATE}"
    r"|\b(?:(?:request|session|trace|ray|build)[ -]?id|csrf(?: token)?|nonce)\W+[\w-]{6,}",
    re.I,
)
_COUNT = r"\d[\d,.]*+(?: \d{3})*+ ?[km]?"
_AMOUNT = r"(?:\d+|an?|one|a few|eine[mr]|une?|una|uma?|een)"
_UNIT = r"(?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day|week|month|mo|year|yr|[smhdwy])s?"
_FOREIGN_UNIT = (
    r"(?:se[gcmk]|min|stund|tag|woch|monat|jahr|heure|jour|mois|an|hora|d[ií]a|m[eê]s|añ)\w*"
)
_AGE_OR_COUNTER = re.compile(
    r"\d+ ?(?:秒|分钟?|小时|時間|天|日|周|週間|个月|[かヶ]月|年)前|\b(?=\w)(?:"
    rf"(?:(?:about|over|almost|less than) )?(?:{_AMOUNT} ?{_UNIT},? (?:and )?)+ago\b"
    r"|(?:just now|moments ago|yesterday|today|last (?:week|month|year)|gestern|heute|hier|ayer"
    r"|aujourd'hui|hoy|ieri|oggi|вчера|сегодня)\b(?=\W*$|,? (?:at )?\d\d?:\d\d| by | [|·•])"
    rf"|(?:vor|il y a|hace|há) {_AMOUNT} {_FOREIGN_UNIT}"
    rf"|{_AMOUNT} \w+ (?:fa|geleden|sedan|siden|temu|önce|назад|atrás)\b"
    rf"|{_COUNT} (?:(?:page ?)?views?|hits|visits?|visitors?|reads|(?:users? |guests? )?online"
    r"|aufrufe|besucher|vues|visitas|vistas|visualizzazioni|просмотр\w*)\b"
    r"|(?:(?:page ?)?views|viewed|hits|visits|visitors?(?: number| no)?|aufrufe|zugriffe|vues"
    rf"|visitas|просмотр\w*)[\s:*#.]+{_COUNT}|read {_COUNT} times)",
    re.I,
)
_BYLINE = re.compile(
    r"\W*(?:by|posted|published|updated|edited|submitted|asked|answered|viewed|last \w+"
    r"|this (?:page|post|article|topic) (?:has|was)|you are visitor)\b",
    re.I,
)
_SENTENCE_END = re.compile(r"[.!?。][*_\"”)]*$")
_MAX_LABEL_WORDS = 8
_DATELINE = re.compile(rf"\W*(?:mon|tues|wednes|thurs|fri|satur|sun)day{_DATE}", re.I)
_URL = re.compile(r"http(?<=[(<]http)s?://[^\s)>]*")  # a literal prefix is faster to search for
_VOLATILE_PARAMETER = re.compile(
    r"(?:_|cb|cache\w*|nocache|rand\w*|timestamp|\w*token|\w*nonce|csrf\w*|sid|\w*sess(?:ion)?_?id"
    r"|sig|signature|expires|policy|key-pair-id|x-amz-[\w-]+|x-goog-[\w-]+|itok)(?:=|$)",
    re.I,
)
# On a static file, these are cache busters. On a page, they may identify a video or a topic.
_CACHE_BUSTER = re.compile(r"(?:v|ver|version|t|ts|time|rev|hash|h)=|\d+$", re.I)
_STATIC_FILE = re.compile(r"\.(?:png|jpe?g|gif|webp|avif|svg|pdf|css|js|mp[34])$", re.I)
CODE_FENCE = re.compile(r"[ >]*(?:(?:-|\d+\.) +)*(`{3,}+|~{3,}+)[^`]*+$")


def mask_volatile_text(markdown: str) -> str:
    """Return Markdown with all that is volatile masked. Code stays as it is."""
    lines, fence, is_above_title = [], "", "\n#" in markdown[:500]
    for line in markdown.split("\n"):
        if fence:
            fence = "" if line.strip(" >").startswith(fence) else fence
        elif fence_match := CODE_FENCE.match(line):
            fence = fence_match[1]
        else:
            is_above_title &= not line.startswith("#")
            # A weekday and a date above the page's heading belong to the site header.
            if is_above_title and len(line) < _MAX_LABEL_LENGTH and _DATELINE.fullmatch(line):
                continue
            urls = [_mask_url(url) for url in _URL.findall(line)]
            line = " ".join([*_mask_line(_URL.sub("", line)).split(), *urls])
            if not line:
                continue
        lines.append(line)
    return "\n".join(lines)


def strip_timestamps(line: str) -> str:
    return _TIMESTAMP_OR_ID.sub(" ", line) if len(line) <= _MAX_LABEL_LENGTH else line


def _mask_line(line: str) -> str:
    if len(line) > _MAX_LABEL_LENGTH:
        return line
    remainder = _AGE_OR_COUNTER.sub(" ", line)
    is_sentence = _SENTENCE_END.search(line.rstrip()) and re.search(r"\w", remainder)
    is_label = not is_sentence and len(re.findall(r"\w+", remainder)) <= _MAX_LABEL_WORDS
    return strip_timestamps(remainder if is_label or "|" in line or _BYLINE.match(line) else line)


def _mask_url(url: str) -> str:
    url, _, fragment = url.partition("#")
    path, _, query = url.partition("?")
    stable_parameters = [
        parameter
        for parameter in query.split("&")
        if parameter
        and not TRACKING_PARAMETER.match(parameter)
        and not _VOLATILE_PARAMETER.match(parameter)
        if not (_STATIC_FILE.search(path) and _CACHE_BUSTER.match(parameter))
    ]
    return f"{path.partition(';jsessionid=')[0]}?{'&'.join(stable_parameters)}#{fragment}"
