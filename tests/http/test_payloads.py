from urllib.parse import urlencode

import pytest

from inturn import InvalidRequest
from inturn.hooks import Request
from inturn.hooks.payloads import Content, Payload, as_content
from inturn.wire.callbacks import Callback

SOAP = """<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/">
  <s:Body><Notify xmlns="urn:vendor"><serial>
    007
  </serial></Notify></s:Body></s:Envelope>"""
LAUGHS = '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a><serial>&c;</serial></a>'


def payload(body, content_type=None, query=b""):
    return Payload(query, Content(body.encode() if isinstance(body, str) else body, content_type))


@pytest.mark.parametrize(
    ("body", "content_type", "path", "serial"),
    [
        ("a=1&serial=007", None, "serial", "007"),
        ("serial=%BA%C5+1", "application/x-www-form-urlencoded; charset=GBK", "serial", "号 1"),
        ("order.id=007", None, "order.id", "007"),
        ("data=%7B%22sn%22%3A%22007%22%7D", None, "data.sn", "007"),
        ('\ufeff\n{"serial": 12345678901234567890123}', "text/plain", "serial", "12345678901234567890123"),
        ('{"serial": "007"}', "application/x-www-form-urlencoded", "serial", "007"),
        ('{"serial": 0}', None, "serial", "0"),
        ('[{"order": {"id": "007"}}]', None, "0.order.id", "007"),
        ('{"serial": "号"}'.encode("utf-16"), "application/json; charset=utf-16", "serial", "号"),
        ("<xml><serial><![CDATA[007]]></serial></xml>", "text/xml", "serial", "007"),
        ("<xml><serial>007</serial></xml>", None, "xml.serial", "007"),
        ("<serial>007</serial>", None, "serial", "007"),
        ('<a><order id="007"/><user id="1"/></a>', None, "order.id", "007"),
        ("<a><b><id>1</id></b><id>007</id></a>", None, "id", "007"),
        ("<a><data>&lt;r&gt;&lt;sn&gt;007&lt;/sn&gt;&lt;/r&gt;</data></a>", None, "data.sn", "007"),
        ('<string xmlns="urn:x">{"sn": "007"}</string>', None, "string.sn", "007"),
        (SOAP, "text/xml", "serial", "007"),
        (SOAP, "text/xml", "Notify.serial", "007"),
        ('<?xml version="1.0" encoding="GBK"?><a><serial>号</serial></a>'.encode("gbk"), None, "serial", "号"),
    ],
)
def test_a_field_is_found_however_the_vendor_writes_it(body, content_type, path, serial):
    assert payload(body, content_type).name(path) == serial


def test_with_its_fields_in_the_query_a_body_can_be_any_bytes():
    assert payload(b"{\xff", query=b"serial=007").name("serial") == "007"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"Serial": 1}', 'Did you mean "Serial"'),
        ('{"order": {"serial": 1}}', "no field"),
        ('{"serial": 1.10}', "whole number"),
        ('{"serial": true}', "whole number"),
        ("serial=1&serial=2", "one value"),
        ("serial=", "not empty"),
        ("<a><serial>1</serial><serial>2</serial></a>", "one value"),
        ("<a><b><serial>1</serial></b><c><serial>2</serial></c></a>", "several places"),
        ('{"serial": ', "not valid JSON"),
        ("<a><serial>", "not valid XML"),
        (b"serial=\xff", "charset"),
        ("serial=%C3%A9%FF", "charset"),
        ("charset=klingon&serial=%BA%C5", "charset"),
        ('[1], "serial": [2]', "not valid JSON"),
        (LAUGHS, "DOCTYPE"),
        pytest.param("<a>" * 300_000, "nested", id="deep XML"),
        pytest.param("[" * 900_000, "nested", id="deep JSON"),
        pytest.param(f'<a xmlns="{"n" * 2_000}"/>', "namespace", id="long namespace"),
        pytest.param("a=&" * 300_000, "1,000 fields", id="many fields"),
    ],
)
def test_what_is_unclear_or_past_a_limit_is_refused_with_its_cause(body, cause):
    with pytest.raises(InvalidRequest, match=cause):
        payload(body).name("serial")


@pytest.mark.parametrize(
    ("body", "content"),
    [
        ('{"data": {"a": [1]}}', (b'{"a":[1]}', "application/json")),
        ('{"data": "text"}', (b"text", "text/plain; charset=utf-8")),
        ("data=%FF%00", (b"\xff\x00", "text/plain")),
        ("<a><data><b>1</b></data>x &amp; y</a>", (b"<data><b>1</b></data>", "application/xml")),
    ],
)
def test_a_field_can_be_the_callbacks_body(body, content):
    assert as_content(payload(body).require("data")) == content


def test_a_waiter_reads_xml_in_the_charset_that_it_declares():
    xml = '<?xml version="1.0" encoding="GBK"?><name>号</name>'
    whole, in_a_field = payload(xml.encode("gbk"), "text/xml").content, as_content(payload(f"a={xml}").require("a"))
    assert [Callback("vendor", "1", *content).text for content in (whole, in_a_field)] == [xml, xml]


@pytest.mark.parametrize("text", ["会员续费", "茅台", "丂 &=+"])
@pytest.mark.parametrize("field", ["charset", "_charset_", "_input_charset", "input_charset"])
def test_a_form_is_read_in_the_charset_that_a_field_names(field, text):
    form = urlencode({"subject": text, field: "GBK"}, encoding="gbk").encode()
    part = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    multipart = part % (b"subject", text.encode("gbk")) + part % (field.encode(), b"GBK") + b"--b--\r\n"
    requests = [
        Request(form),
        Request(form, headers={"Content-Type": "application/x-www-form-urlencoded; charset=UTF-8"}),
        Request(query=form),
        Request(form.partition(b"&")[0], query={field: "gbk"}),
        Request(multipart, headers={"Content-Type": "multipart/form-data; boundary=b"}),
    ]
    assert [request.field("subject") for request in requests] == [text] * len(requests)


def test_a_form_with_unescaped_bytes_is_read_in_its_charset_too():
    assert Request("charset=GBK&subject=会员".encode("gbk")).field("subject") == "会员"


def test_a_field_named_charset_may_mean_something_else():
    assert Request("charset=alphanumeric&length=8").field("length") == "8"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("<xml><Content><![CDATA[a\x08\x00\x1b\uffffb]]></Content></xml>", "a\x08\x00\x1b\uffffb"),
        ("<xml><Content>a\x0b&#8;&#x1F;&#65;</Content></xml>", "a\x0b\x08\x1fA"),
        ("<xml><Content><![CDATA[&#8;\x01]]></Content></xml>", "&#8;\x01"),
        ('<xml Content="a\x02b"/>', "a\x02b"),
        ('{\n"Content": "a\x08\n\\"b\\\\", "n": 1\n}', 'a\x08\n"b\\'),
        ("Content=a%08b", "a\x08b"),
    ],
)
def test_a_control_character_in_a_users_message_arrives(body, text):
    assert Request(body).field("Content") == text


def test_a_field_that_can_repeat_is_a_list_however_often_it_comes():
    bodies = ["<a><b/></a>", "<a><b><tag>x</tag></b></a>", "<a><b><tag>x</tag><tag>y</tag></b></a>", "b.tag=x"]
    assert [Request(body).fields("b.tag") for body in bodies] == [[], ["x"], ["x", "y"], ["x"]]


def test_a_header_is_a_field_in_any_letter_case():
    request = Request('{"header:X-Kind": "forged"}', headers={"x-event": "push"})
    assert (request.field("header:X-Event"), request.field("header:X-Kind", "none")) == ("push", "none")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\ncut sho', "closing boundary"),
        (b"no boundary", "cannot be read"),
        pytest.param(b"--b\r\nA: b\r\n\r\n1\r\n" * 2_000, "1,000 fields", id="many parts"),
    ],
)
def test_a_broken_multipart_form_is_refused(body, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Request(body, headers={"content-type": "multipart/form-data; boundary=b"}).field("a")
