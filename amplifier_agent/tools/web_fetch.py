"""`web_fetch`: a web page as text, a part at a time."""

from contextlib import suppress
from typing import TYPE_CHECKING

from amplifier_agent.core.images import image_type, to_image
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import one_line
from amplifier_agent.tools.arguments import define_tool, fit_arguments, integer, string, tool_spec
from amplifier_agent.tools.base import Question, ToolContext, ToolError, ToolResult

if TYPE_CHECKING:
    import httpx

    from amplifier_agent.tools.web.download import WebPage

DEFAULT_CHARACTERS = 20_000
MAX_CHARACTERS = 100_000
_CACHED_PAGES = 4
_ACCEPT = "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5"

SPEC = tool_spec(
    "web_fetch",
    "Read a web page as text.",
    required={"url": string()},
    optional={"offset": integer("First character"), "limit": integer("Characters")},
)


def question(arguments: Json, context: ToolContext) -> Question:
    return Question("web_fetch", "Fetch a web page", str(_url(arguments)))


def run(arguments: Json, context: ToolContext) -> ToolResult:
    from amplifier_agent.tools.web.download import download
    from amplifier_agent.tools.web.guard import AddressGuard

    url = _url(arguments)
    offset = max(arguments.get("offset", 0), 0)
    limit = min(max(arguments.get("limit", 0), 0) or DEFAULT_CHARACTERS, MAX_CHARACTERS)
    # Later parts come from the same copy as the first, or the offsets would not line up.
    cache: dict[httpx.URL, str] = context.memory.setdefault("web_fetch", {})
    if not offset or (text := cache.get(url)) is None:
        page = download(url, _ACCEPT, AddressGuard(context.env), context)
        if page.status < 300 and image_type(page.body):
            return _image(page)
        text = cache[url] = _text(page, url)
        for oldest in list(cache)[:-_CACHED_PAGES]:
            cache.pop(oldest, None)
    return ToolResult(_part(text, offset, limit))


def host_of(arguments: Json) -> str:
    """For `WebFetch(domain:...)` rules. Raises `ToolError` for an invalid URL."""
    return _url(fit_arguments(SPEC, arguments)).host.lower().rstrip(".")


def _url(arguments: Json) -> "httpx.URL":
    from amplifier_agent.tools.web.download import web_url

    text = arguments["url"].strip()
    with suppress(ToolError):
        if "://" not in text:
            return web_url(f"https://{text}")
    return web_url(text)


def _image(page: "WebPage") -> ToolResult:
    try:
        return ToolResult(f"The image at {page.shown_url}.", images=(to_image(page.body),))
    except ValueError as error:
        raise ToolError(f"Cannot show {page.shown_url}: {error}.") from None


def _text(page: "WebPage", requested: "httpx.URL") -> str:
    from amplifier_agent.tools.web.download import MAX_BYTES
    from amplifier_agent.tools.web.readable import readable_text

    text = page.text
    start = text[:8192].lstrip().lower()
    is_binary = "\0" in start or start.startswith("%pdf-")
    if "html" in page.media_type or (not page.media_type and start.startswith("<")):
        text = readable_text(text, str(page.url.copy_with(userinfo=b"")))
    if page.status >= 300:
        detail = "" if is_binary else one_line(text, 500)
        raise ToolError(f"{page.shown_url} answered HTTP {page.status}. {detail}".strip())
    if is_binary:
        kind = page.media_type or "binary data"
        raise ToolError(f"{page.shown_url} is {kind}, which cannot be read as text.")
    sections = [
        f"[Redirected to {page.url.copy_with(userinfo=b'')}]" if page.url != requested else "",
        text if text.strip() else "[The page has no text. It may need JavaScript.]",
        f"[Only the first {MAX_BYTES >> 20} MiB were fetched.]" if page.is_truncated else "",
    ]
    return "\n\n".join(filter(None, sections))


def _part(text: str, offset: int, limit: int) -> str:
    if offset >= len(text):
        raise ToolError(f"The page has only {len(text):,} characters. Use a smaller offset.")
    end = offset + limit
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[{len(text) - end:,} more characters. Continue with offset={end}.]"


TOOL = define_tool(SPEC, run, question, kind="fetch", parallel=True)
