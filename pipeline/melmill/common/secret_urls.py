"""Takes passwords, tokens and signatures out of URLs. They serve to read, and are never stored or shown."""

import re
from typing import Any
from urllib.parse import unquote

# A URL ends at a space or a quote, unless it is the whole text.
URL_IN_TEXT = re.compile(r"""(?<![A-Za-z0-9+])(?!melmill:)[A-Za-z][A-Za-z0-9+]{1,30}://[^\s"'\\<>]*""")
WHOLE_URL = re.compile(r"""(?!melmill:)[A-Za-z][A-Za-z0-9+]{1,30}://[^"\n]*""")
TRANSCRIPT_FIELD = re.compile(
    r"(?i)(\w+[_ ])?(text|txt|sentence|transcript|transcription)(_normalized|_original)?"
)
ESCAPED_ASCII = re.compile(rb"\\u00[2-7]")
SECRET_WORDS = "token secret passw pwd credential signature auth apikey accesskey jwt hmac session"
# These also include the parameters that are renewed together with a signature.
SECRET_PREFIXES = ("xamz", "xgoog", "xoss", "xms")
AZURE_NAMES = "sv ss srt sr sp st se si sip spr sdd ses skoid sktid skt ske sks skv saoid suoid scid"
SIGNING_NAMES = "sig pass expires expiry policy keypairid keyname googleaccessid hdnts"
HAS_NO_USER_SECRET = ("abfs", "abfss", "hdfs")  # In these, the name before the @ is a container or a user.


def is_secret(parameter: str, is_azure: bool) -> bool:
    name, _, value = parameter.partition("=")
    name = re.sub(r"[^a-z]", "", unquote(name).lower())
    if name == "key":  # A key with a suffix names a file.
        return not re.search(r"\.\w{2,4}$", value)
    has_secret_word = any(word in name.replace("author", "") for word in SECRET_WORDS.split())
    is_listed = name in [*SIGNING_NAMES.split(), "authorization"] or (
        is_azure and name in AZURE_NAMES.split()
    )
    return has_secret_word or is_listed or name.startswith(SECRET_PREFIXES)


def public_url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    user = re.match(r"[^/?]*@", rest) or (
        scheme.lower() != "hf" and re.match(r"[^/?@:]*:(?!\d+/)[^?@]*@", rest)
    )
    if user and (":" in user[0] or scheme.lower() not in HAS_NO_USER_SECRET):
        rest = rest[user.end() :]
    path, mark, query = rest.partition("?")
    parameters = query.split("&")
    is_azure = any(parameter.startswith("sig=") for parameter in parameters)
    kept = [parameter for parameter in parameters if not is_secret(parameter, is_azure)]
    return f"{scheme}://{path}{mark if kept else ''}{'&'.join(kept)}"


def without_secrets(text: str) -> str:
    """Returns a text in which every URL is in its public form."""
    if "://" not in text or ("?" not in text and "@" not in text):
        return text
    before_query, _, query = text.partition("?")
    if WHOLE_URL.fullmatch(text) and text.count("://") == 1 and " " in before_query and " " not in query:
        return public_url(text)
    return URL_IN_TEXT.sub(lambda url: public_url(url[0].rstrip(",:;.)")) + ending_of(url[0]), text)


def ending_of(url: str) -> str:
    return url[len(url.rstrip(",:;.)")) :]


def may_hold_secrets(json_text: bytes) -> bool:
    """Makes a quick test, which JSON's escapes cannot evade."""
    has_url = b"://" in json_text or b"\\/" in json_text
    return (has_url and (b"?" in json_text or b"@" in json_text)) or ESCAPED_ASCII.search(
        json_text
    ) is not None


def is_transcript_field(name: Any) -> bool:
    """Returns whether a field of this name holds what is spoken, as `text` and `asr_text` do."""
    return isinstance(name, str) and TRANSCRIPT_FIELD.fullmatch(name) is not None


def public_copy(value: Any) -> Any:
    """Returns JSON data without the secrets in its URLs. A URL in a transcript is never read, so it stays."""
    if isinstance(value, str):
        return without_secrets(value)
    if isinstance(value, dict):
        return {
            key: member if is_spoken(key, member) else public_copy(member) for key, member in value.items()
        }
    return list(map(public_copy, value)) if isinstance(value, list) else value


def is_spoken(name: Any, value: Any) -> bool:
    if name == "alignment":
        return isinstance(value, dict) and all(isinstance(items, list) for items in value.values())
    return isinstance(value, str) and (name == "word" or is_transcript_field(name))
