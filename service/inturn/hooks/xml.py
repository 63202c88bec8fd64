"""Parsing a stranger's XML: within limits, and with the control characters that users type."""

import re
from secrets import randbelow
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_DEPTH

# Each name carries its namespace, so a long one would be copied for every element.
_MAX_NAME = 1_000

# XML forbids these, but providers pass on whatever a user has typed. The parser gets a stand-in for each.
_FORBIDDEN = [*range(0x09), 0x0B, 0x0C, *range(0x0E, 0x20), 0xFFFE, 0xFFFF]
_MARK = "".join(chr(0xF0000 + randbelow(0xFFFE)) for _ in range(3))
_STAND_INS = {code: f"{_MARK}{code:04x}" for code in _FORBIDDEN}
_STAND_IN = re.compile(f"{_MARK}(....)")
# In CDATA, what looks like a reference is plain text.
_REFERENCE = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));", re.DOTALL)


class _BoundedTree(TreeBuilder):
    _depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InvalidRequest(f"The XML is nested more than {MAX_DEPTH} levels deep.")
        if max(map(len, (tag, *attributes))) > _MAX_NAME:
            raise InvalidRequest(f"A name in the XML, with its namespace, has over {_MAX_NAME:,} characters.")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def read_xml(text: str) -> Element:
    allowed = _REFERENCE.sub(_stand_in_for, text).translate(_STAND_INS)
    parser = DefusedXMLParser(target=_BoundedTree(), forbid_dtd=True)
    try:
        parser.feed(allowed)
        root: Element = parser.close()
    except DefusedXmlException:
        raise InvalidRequest("The XML has a DOCTYPE, which is not accepted.") from None
    except (ParseError, UnicodeError) as error:
        raise InvalidRequest(f"The body is not valid XML: {error}.") from None
    for element in root.iter() if _MARK in allowed else ():
        element.text = element.text and _restored(element.text)
        element.tail = element.tail and _restored(element.tail)
        element.attrib = {name: _restored(value) for name, value in element.items()}
    return root


def _stand_in_for(match: re.Match[str]) -> str:
    hexadecimal, decimal = match.groups()
    return _STAND_INS.get(int(hexadecimal, 16) if hexadecimal else int(decimal or -1), match[0])


def _restored(text: str) -> str:
    return _STAND_IN.sub(lambda match: chr(int(match[1], 16)), text)
