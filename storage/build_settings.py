"""The options of `build`, which are stored in the data directory and apply to every reader."""

import msgspec

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.models.text_rules import NO_RULES, TextRules
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import get_host, parse_user_url
from webatlas.storage.repository.data_directory import DataDirectory, write_atomically

SETTINGS_FILE = "build.json"
ALL_HOSTS = "*"


class BuildSettings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The contents of `build.json`."""

    method: str = "inferred"
    index: str = ""  # URL of an OpenSearch index that replaces the embedded one
    text: dict[str, TextRules] = {}  # by host without `www.`; `ALL_HOSTS` is the default

    @classmethod
    def load(cls, data_directory: DataDirectory) -> BuildSettings:
        path = data_directory.path / SETTINGS_FILE
        try:
            settings = msgspec.json.decode(path.read_bytes(), type=cls)
            for rules in settings.text.values():
                _validate_selectors(rules)
        except FileNotFoundError:
            return cls()
        except (msgspec.DecodeError, UsageError) as error:
            raise WebatlasError(f"{path} is not valid: {error}. Fix or delete it") from error
        return settings

    def save(self, data_directory: DataDirectory) -> None:
        write_atomically(
            data_directory.path / SETTINGS_FILE,
            msgspec.json.format(msgspec.json.encode(self)) + b"\n",
        )

    def get_text_rules(self, url: str) -> TextRules:
        if not self.text:
            return NO_RULES
        return self.text.get(strip_www(get_host(url))) or self.text.get(ALL_HOSTS, NO_RULES)

    def update_text_rules(self, host: str | None, **changes: str | bool | None) -> None:
        """Apply the non-None `changes` to the rules of `host`, or to the default if it is None."""
        key = ALL_HOSTS
        if host is not None:
            if (url := parse_user_url(host)) is None:
                raise UsageError(f"{host!r} is not a host")
            key = strip_www(get_host(url))
        overrides = {name: value for name, value in changes.items() if value is not None}
        rules = msgspec.structs.replace(self.text.get(key, NO_RULES), **overrides)
        _validate_selectors(rules)
        self.text = {name: r for name, r in (self.text | {key: rules}).items() if r != NO_RULES}


def _validate_selectors(rules: TextRules) -> None:
    for selector in filter(None, (rules.keep, rules.drop)):
        from turbohtml import Element  # slow to import

        try:
            Element("body").select(selector)
        except ValueError as error:
            raise UsageError(f"{selector!r} is not a CSS selector: {error}") from error
