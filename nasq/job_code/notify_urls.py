"""Take the `notify` URLs, which hold tokens, out of the files that are sent with a job."""

import re
from collections.abc import Iterable, Mapping

from nasq.errors import InputError
from nasq.job_code.job_files import is_job, is_named_as_job_file, text_of
from nasq.spec.errors import hide_urls
from nasq.spec.fields import as_list
from nasq.spec.loader import empty_list_in, read_mapping

_COMMENT = re.compile(r"(^|\s)#+\s*(-|notify:)[^\r\n]*", re.MULTILINE)
_NOTIFY_WITH_URL = re.compile(r"""notify["']?\s*:(?:[\s\[>|"'-]|#.*|&\w+)*+\w+:\\?/""")
"""The key, and a URL with only YAML's punctuation, comments and an anchor before it."""


def without_notify_urls(files: Mapping[str, bytes], known: Iterable[str]) -> dict[str, bytes]:
    """Empty `notify` in every job file among `files`, and mask its URLs and the `known` ones in any other.

    A file from which the URLs cannot be taken out is not returned.
    """
    urls, kept = set(known), {}
    for name, content in files.items():
        if name.endswith(".py"):
            urls.update(_urls_in_program(text_of(content)))
        try:
            kept[name], found = _without_notify(name, content)
            urls.update(found)
        except InputError:  # it may be a program that builds a job, or other data
            if not (is_named_as_job_file(name) and _NOTIFY_WITH_URL.search(text_of(content))):
                kept[name] = content
    for url in sorted((url for url in urls if re.search(r"://\S", url)), key=len, reverse=True):
        secret = url.encode(errors="replace")
        for name in [name for name, content in kept.items() if secret in content]:
            if b"\0" in kept[name]:
                del kept[name]
            else:
                kept[name] = kept[name].replace(secret, secret.partition(b"://")[0] + b"://***")
    return kept


def _urls_in_program(source: str) -> list[str]:
    """Return the URLs that a program which imports nasq gives as `notify`, in a keyword or a dict."""
    if "notify" not in source or not re.search(r"(import|from) nasq", source):
        return []
    values = re.findall(r"""\bnotify["']?\s*[=:]\s*(\[[^\[\]]*\]|\S+)""", source)
    return re.findall(r"""["'](\w+://[^"'{\s]+)["']""", " ".join(values))


def _without_notify(name: str, content: bytes) -> tuple[bytes, list[str]]:
    """Return a job file without its URLs, and those URLs. Any other file is returned as it is.

    Raises InputError for a file that looks like a job file with `notify`, and cannot be parsed.
    """
    original = text_of(content)
    if "notify" not in original or not is_job(original, name):
        return content, []
    text = _COMMENT.sub(lambda comment: hide_urls(comment[0]), original)
    values = as_list(read_mapping(text, name).get("notify"))
    urls = [value.strip() for value in values if isinstance(value, str) and "://" in value]
    if urls:
        text = empty_list_in(text, name, "notify")
    if text != original:
        content = text.encode()
    return content, urls
