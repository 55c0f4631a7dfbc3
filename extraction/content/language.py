"""The language of a text, as an ISO 639 code."""

import re

from turbohtml.detect import detect_language

# The detector returns ISO 639-3, and users expect the two-letter code.
_ISO_639_PAIRS = """
afr:af aka:ak amh:am ara:ar aze:az bel:be ben:bn bul:bg cat:ca ces:cs cmn:zh cym:cy dan:da deu:de
ell:el eng:en epo:eo est:et fin:fi fra:fr guj:gu heb:he hin:hi hrv:hr hun:hu hye:hy ind:id ita:it
jav:jv jpn:ja kan:kn kat:ka khm:km kor:ko lat:la lav:lv lit:lt mal:ml mar:mr mkd:mk mya:my nep:ne
nld:nl nob:nb ori:or pan:pa pes:fa pol:pl por:pt ron:ro rus:ru sin:si slk:sk slv:sl sna:sn spa:es
srp:sr swe:sv tam:ta tel:te tgl:tl tha:th tuk:tk tur:tr ukr:uk urd:ur uzb:uz vie:vi yid:yi zul:zu
"""
_TWO_LETTER_CODES = {pair[:3]: pair[4:] for pair in _ISO_639_PAIRS.split()}
_DETECTABLE = {*_TWO_LETTER_CODES.values(), "no"}
_TWO_LETTER_CODES |= {
    "ger": "de",
    "fre": "fr",
    "dut": "nl",
    "chi": "zh",
    "zho": "zh",
    "fas": "fa",
    "nor": "no",
}
_TWO_LETTER_CODES |= {
    "iw": "he",
    "in": "id",
    "jp": "ja",
    "cn": "zh",
    "cz": "cs",
    "dk": "da",
    "gr": "el",
}
_TWO_LETTER_CODES |= {"ua": "uk", "us": "en", "und": "", "mul": "", "zxx": ""}
# The detector confuses the languages within each group, so the declared language wins there.
_CONFUSABLE_GROUPS = ({"no", "nb", "da"}, {"hr", "sr", "sl"}, {"id", "jv"}, {"hi", "mr", "ne"})
_MIN_SAMPLE_BYTES = 40  # The detector reports high confidence even for two words.
_MIN_OVERRIDE_BYTES = 120
_SAMPLE_LENGTH = 600  # characters
_LANGUAGE_TAG = re.compile(r"\s*([a-z]{2,3})(?![a-z])", re.I)


def determine_language(text: str, declared_language: str = "") -> str:
    """Return `declared_language` unless `text` is clearly in another language, or "" if unknown."""
    tag = _LANGUAGE_TAG.match(declared_language[:40])
    code = _TWO_LETTER_CODES.get(tag[1].lower(), tag[1].lower()) if tag else ""
    lines = sorted(text[:50_000].split("\n"), key=len, reverse=True)[:20]
    sample = " ".join(line[: _SAMPLE_LENGTH // 3] for line in lines)[:_SAMPLE_LENGTH]
    size = len(sample.encode(errors="replace"))
    is_english = sample.count(" the ") + sample.count(" and ") >= 3
    if is_english and code in ("", "en"):
        return "en"
    if not code:
        return _detect_language_code(sample) if size >= _MIN_SAMPLE_BYTES else ""
    if size < _MIN_OVERRIDE_BYTES:
        return code
    detected = _detect_language_code(sample)
    if not detected or any({code, detected} <= group for group in _CONFUSABLE_GROUPS):
        return code
    # The detector misreports a language that it does not support as some other language.
    return detected if code in _DETECTABLE or (is_english and detected == "en") else code


def _detect_language_code(sample: str) -> str:
    detected = detect_language(sample)
    if not detected.language or detected.confidence < 0.9:
        return ""
    return _TWO_LETTER_CODES.get(detected.language, detected.language)
