"""Replace secrets and personal data with keyed hashes.

Equal values get equal placeholders, so an argument can still be traced to where it was first seen.
"""

import hmac
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from agentmw.errors import AgentmwError

Redact = Iterable[str | re.Pattern[str]]


@dataclass(frozen=True, slots=True)
class Rule:
    label: str
    pattern: re.Pattern[str]
    """The group named `value` is replaced, or else the whole match."""
    signs: tuple[str, ...] = ("",)
    """Quick patterns, one of which is found in the lower case of any text that holds a match."""
    accepts: Callable[[str], bool] = bool
    canonical: Callable[[str], str] = str


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _passes_luhn(text: str) -> bool:
    digits = [int(digit) for digit in reversed(_digits(text))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _secret(pattern: str, *signs: str, accepts: Callable[[str], bool] = bool) -> Rule:
    return Rule("secret", re.compile(pattern, re.ASCII), signs, accepts)


# Text often holds JSON, in which a value may directly follow an escape such as \n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_NAME = (
    r"(?i:api[_-]?key|(?:secret|private)(?:[_-]?access)?[_-]?key|(?:api|app|client)[_-]?secret"
    r"|passw(?:or)?d|passphrase|(?:access|refresh|auth|api|session)[_-]?token)"
)
# These also name harmless things, so their value must look generated. A page's token is only a cursor.
_VAGUE_NAME = (
    r"(?i:(?<!page)(?<!page[_-])(?<!next)(?<!next[_-])token|secret|cookie"
    r"|(?:access|account|subscription|signing|encryption|master)[_-]?key)"
)
_GENERATED = r"(?=[\w.~+/=%-]{0,64}\d)[\w.~+/=%-]{15,}[\w~+/=-]"
_NAME_SIGNS = ("key", "secret", "passw", "passphrase", "token", "authorization", "cookie")
_VAGUE_KEY, _GENERATED_VALUE = re.compile(rf"{_VAGUE_NAME}$"), re.compile(_GENERATED)
_SECRET_KEY = re.compile(rf"(?:{_NAME}|(?i:authorization))$")
_ASSIGNED = r"""\\?["']?[ \t]*[:=][ \t]*"""
_QUOTED = r"""(?P<quote>\\?["'])(?P<value>(?:(?!(?P=quote))(?:\\[^n]|[^\\\n])){4,}+)"""
_NAMED = _secret(rf"{_NAME}{_ASSIGNED}{_QUOTED}", *_NAME_SIGNS)
_NOT_CODE = r"(?!(?:self|os|args|config|settings|process)\.|[a-z_.]+\(|None\b|password\b)"
_CARD = r"[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b"

RULES: dict[str, list[Rule]] = {
    "secrets": [
        _secret(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", "key"),
        _secret(rf"{_START}(?:sk|glpat|xox[a-z])-[\w-]{{20,}}", "sk-", "glpat-", "xox"),
        _secret(
            rf"{_START}(?:[sr]k_(?:live|test)|gsk|lsv2)_\w{{16,}}", "k_live_", "k_test_", "gsk_", "lsv2_"
        ),
        _secret(
            rf"{_START}(?:(?:gh[pousr]|github_pat)_\w{{30,}}|hf_[A-Za-z0-9]{{30,}})",
            "gh[pousr]_",
            "_pat_",
            "hf_",
        ),
        _secret(
            rf"{_START}(?:(?:tvly|xai|pplx|nvapi|pypi|xapp)-|(?:whsec|npm|r8|pcsk|shpat)_|ya29\.|SG\.)"
            rf"(?=[\w-]{{0,16}}[A-Za-z0-9]{{12}}){_GENERATED}",
            r"tvly-|xai-|pplx-|nvapi-|pypi-|xapp-|whsec_|npm_|r8_|pcsk_|shpat_|ya29\.|sg\.",
        ),
        _secret(r"hooks\.slack\.com/services/(?P<value>[\w/]{20,})", r"hooks\.slack"),
        _secret(rf"{_START}(?:A[KS]IA[A-Z0-9]{{16}}\b|AIza[\w-]{{35}})", "a[ksi][iz]a"),
        _secret(rf"{_START}(?<![_-])eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*", "eyj"),
        _secret(r"(?i:bearer) +(?P<value>[\w.~+/-]{15,}[\w~+/-]=*)", "bearer"),
        _secret(
            r"(?i:authorization)\W{1,8}(?:Basic |(?i:token) (?=\w*\d))(?P<value>[\w+/]{8,}=*)",
            "authorization",
        ),
        _secret(r"://[^\s:/@]*:(?P<value>[^\s/\[\"]+)@", r"://[^\s/@]*@"),
        _NAMED,
        # Without quotes, "password: forgotten" is more likely prose.
        _secret(
            rf"""(?:{_NAME}|SECRET|TOKEN){_ASSIGNED}{_NOT_CODE}(?P<value>[^\s"'\\,;&<>\[\]{{}}()]{{6,}})""",
            *_NAME_SIGNS,
            accepts=lambda text: not text.rstrip(".!?").isalpha(),
        ),
        _secret(rf"(?i:password)={_NOT_CODE}(?P<value>[A-Za-z]{{4,}})\b", "passw"),
        _secret(rf"""{_VAGUE_NAME}{_ASSIGNED}\\?["']?{_NOT_CODE}(?P<value>{_GENERATED})""", *_NAME_SIGNS),
        _secret(
            rf"[?&](?i:key|sig|(?:x-amz-|x-goog-)?signature)=(?P<value>{_GENERATED})",
            "key",
            "sig(?:nature)?=",
        ),
    ],
    "emails": [
        Rule(
            "email",
            re.compile(r"(?:(?<![\w.%+\\-])|(?<=\\[nrt]))[\w.%+-]{1,64}@[\w-]+(?:\.[\w-]+)+"),
            ("@",),
            canonical=str.lower,
        )
    ],
    "cards": [
        Rule(
            "card",
            re.compile(rf"{_START}(?<![_-])(?<!\d\.){_CARD}"),
            (r"\d{4}",),
            accepts=_passes_luhn,
            canonical=_digits,
        )
    ],
    "phones": [
        Rule(
            "phone",
            re.compile(
                rf"{_START}(?<![_-])(?:\+\d(?:[ .()-]{{0,2}}\d){{7,14}}"
                r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}|0\d{2,4} \d{3,4} ?\d{3,4})\b"
            ),
            canonical=lambda text: _digits(text)[-9:],  # With or without the country's code.
        )
    ],
}


def rules_for(redact: Redact, keep_secrets: bool = False) -> list[Rule]:
    """The rules for names of `RULES` and for compiled patterns. Asking for more never lets secrets in."""
    asked = [redact] if isinstance(redact, str | re.Pattern) else list(redact)
    asked += [] if keep_secrets else ["secrets"]
    if unknown := [item for item in asked if not isinstance(item, re.Pattern) and item not in RULES]:
        raise AgentmwError(
            f"Cannot redact {unknown[0]!r}. Choose from {', '.join(RULES)}, or give a compiled pattern."
        )
    own = [Rule("redacted", item) for item in asked if isinstance(item, re.Pattern)]
    return [rule for name, rules in RULES.items() if name in asked for rule in rules] + own


_PLACEHOLDER = re.compile(r"(\[(?:secret|email|card|phone|redacted):[a-p]{12}\])")
# Letters only, so that no rule takes a part of a placeholder for a number.
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Redactor:
    def __init__(self, rules: Sequence[Rule], key: bytes) -> None:
        self._rules = rules
        self._key = key
        self._signs = {sign: re.compile(sign).search for rule in rules for sign in rule.signs}
        # Pydantic's regular expressions are Rust's, which look for many words at once ten times faster.
        self._has_a_sign = SchemaValidator(
            core_schema.str_schema(pattern="|".join(self._signs))
        ).isinstance_python

    def suspects(self, text: str) -> list[Rule]:
        """The rules that could match somewhere in `text`, which is a whole JSON document."""
        if not self._has_a_sign(lowered := text.lower()):
            return []
        signs = {sign for sign, search in self._signs.items() if search(lowered)}
        return [rule for rule in self._rules if not signs.isdisjoint(rule.signs)]

    def clean(self, value: Any, rules: Sequence[Rule] | None = None) -> Any:
        """A copy of plain JSON with placeholders in it."""
        rules = self._rules if rules is None else rules
        if isinstance(value, str):
            return self._clean_text(value, rules)
        if isinstance(value, list):
            return [self.clean(item, rules) for item in value]
        if isinstance(value, dict):
            return {
                self._clean_text(key, rules): self._clean_field(key, v, rules) for key, v in value.items()
            }
        if isinstance(value, int) and value >= 10**12:  # A card's number, passed as a number.
            cleaned = self._clean_text(str(value), rules)
            return value if cleaned.isdigit() else cleaned
        return value

    def placeholder(self, label: str, value: str) -> str:
        digest = hmac.digest(self._key, value.encode(errors="surrogatepass"), "sha256")
        return f"[{label}:{digest[:6].hex().translate(_LETTERS)}]"

    def _clean_field(self, key: str, value: Any, rules: Sequence[Rule]) -> Any:
        cleaned = self.clean(value, rules)
        text = str(value) if isinstance(value, str) or (isinstance(value, int) and value > 999) else ""
        named = text and (
            _SECRET_KEY.search(key) or (_VAGUE_KEY.search(key) and _GENERATED_VALUE.search(text))
        )
        whole = named and _NAMED in rules and not _PLACEHOLDER.search(str(cleaned))
        return self.placeholder("secret", text) if whole else cleaned

    def _clean_text(self, text: str, rules: Sequence[Rule]) -> str:
        lowered = text.lower()
        for rule in rules:
            if any(self._signs[sign](lowered) for sign in rule.signs) and rule.pattern.search(text):
                parts = _PLACEHOLDER.split(text)
                parts[::2] = [self._apply(rule, part) for part in parts[::2]]
                text = "".join(parts)
        return text

    def _apply(self, rule: Rule, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            start, end = match.span("value" if match.groupdict().get("value") else 0)
            if not rule.accepts(value := text[start:end]):
                return match[0]
            placeholder = self.placeholder(rule.label, rule.canonical(value))
            return text[match.start() : start] + placeholder + text[end : match.end()]

        return rule.pattern.sub(replace, text)
