"""The country that a list gives a proxy, as a code, a flag or an English name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .protocols import is_protocols

# ISO 3166, after the time zone database's public-domain table, with other names in common use.
_TABLE = """
ad Andorra; ae United Arab Emirates/UAE; af Afghanistan; ag Antigua & Barbuda; ai Anguilla;
al Albania; am Armenia; ao Angola; aq Antarctica; ar Argentina; as American Samoa; at Austria;
au Australia; aw Aruba; ax Aland Islands; az Azerbaijan; ba Bosnia & Herzegovina; bb Barbados;
bd Bangladesh; be Belgium; bf Burkina Faso; bg Bulgaria; bh Bahrain; bi Burundi; bj Benin;
bl St Barthelemy; bm Bermuda; bn Brunei; bo Bolivia; bq Caribbean NL; br Brazil; bs Bahamas;
bt Bhutan; bv Bouvet Island; bw Botswana; by Belarus; bz Belize; ca Canada; cc Cocos Islands;
cd DR Congo/Democratic Republic of the Congo; cf Central African Republic;
cg Congo/Republic of the Congo; ch Switzerland; ci Cote d'Ivoire/Ivory Coast; ck Cook Islands;
cl Chile; cm Cameroon; cn China; co Colombia; cr Costa Rica; cu Cuba; cv Cape Verde/Cabo Verde;
cw Curacao; cx Christmas Island; cy Cyprus; cz Czechia/Czech Republic; de Germany; dj Djibouti;
dk Denmark; dm Dominica; do Dominican Republic; dz Algeria; ec Ecuador; ee Estonia; eg Egypt;
eh Western Sahara; er Eritrea; es Spain; et Ethiopia; fi Finland; fj Fiji; fk Falkland Islands;
fm Micronesia; fo Faroe Islands; fr France; ga Gabon; gb United Kingdom/Great Britain; gd Grenada;
ge Georgia; gf French Guiana; gg Guernsey; gh Ghana; gi Gibraltar; gl Greenland; gm Gambia;
gn Guinea; gp Guadeloupe; gq Equatorial Guinea; gr Greece; gs South Georgia; gt Guatemala; gu Guam;
gw Guinea-Bissau; gy Guyana; hk Hong Kong; hm Heard Island; hn Honduras; hr Croatia; ht Haiti;
hu Hungary; id Indonesia; ie Ireland; il Israel; im Isle of Man; in India;
io British Indian Ocean Territory; iq Iraq; ir Iran; is Iceland; it Italy; je Jersey; jm Jamaica;
jo Jordan; jp Japan; ke Kenya; kg Kyrgyzstan; kh Cambodia; ki Kiribati; km Comoros;
kn St Kitts & Nevis; kp North Korea; kr South Korea/Korea/Republic of Korea/Korea, Republic of;
kw Kuwait; ky Cayman Islands; kz Kazakhstan; la Laos; lb Lebanon; lc St Lucia; li Liechtenstein;
lk Sri Lanka; lr Liberia; ls Lesotho; lt Lithuania; lu Luxembourg; lv Latvia; ly Libya; ma Morocco;
mc Monaco; md Moldova; me Montenegro; mf St Martin; mg Madagascar; mh Marshall Islands;
mk North Macedonia; ml Mali; mm Myanmar; mn Mongolia; mo Macao/Macau; mp Northern Mariana Islands;
mq Martinique; mr Mauritania; ms Montserrat; mt Malta; mu Mauritius; mv Maldives; mw Malawi;
mx Mexico; my Malaysia; mz Mozambique; na Namibia; nc New Caledonia; ne Niger; nf Norfolk Island;
ng Nigeria; ni Nicaragua; nl Netherlands; no Norway; np Nepal; nr Nauru; nu Niue; nz New Zealand;
om Oman; pa Panama; pe Peru; pf French Polynesia; pg Papua New Guinea; ph Philippines; pk Pakistan;
pl Poland; pm St Pierre & Miquelon; pn Pitcairn; pr Puerto Rico; ps Palestine; pt Portugal;
pw Palau; py Paraguay; qa Qatar; re Reunion; ro Romania; rs Serbia; ru Russia/Russian Federation;
rw Rwanda; sa Saudi Arabia; sb Solomon Islands; sc Seychelles; sd Sudan; se Sweden; sg Singapore;
sh St Helena; si Slovenia; sj Svalbard & Jan Mayen; sk Slovakia; sl Sierra Leone; sm San Marino;
sn Senegal; so Somalia; sr Suriname; ss South Sudan; st Sao Tome & Principe; sv El Salvador;
sx Sint Maarten; sy Syria; sz Eswatini; tc Turks & Caicos Islands; td Chad;
tf French Southern Territories; tg Togo; th Thailand; tj Tajikistan; tk Tokelau;
tl East Timor/Timor-Leste; tm Turkmenistan; tn Tunisia; to Tonga; tr Turkey/Turkiye;
tt Trinidad & Tobago; tv Tuvalu; tw Taiwan; tz Tanzania; ua Ukraine; ug Uganda;
um US minor outlying islands; us United States/United States of America/USA; uy Uruguay;
uz Uzbekistan; va Vatican City; vc St Vincent; ve Venezuela; vg British Virgin Islands;
vi US Virgin Islands; vn Vietnam; vu Vanuatu; wf Wallis & Futuna; ws Samoa; xk Kosovo; ye Yemen;
yt Mayotte; za South Africa; zm Zambia; zw Zimbabwe
"""
_FLAG = re.compile(r"[\U0001F1E6-\U0001F1FF]{2}")
_FLAG_TO_CODE = {0x1F1E6 + index: ord("a") + index for index in range(26)}
_CELL = re.compile(r"[^,;|\t#:()\[\]]+")
_CODE = re.compile(r"[A-Z]{2}(?!\w)")


def _spelling(name: str) -> str:
    words = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", name).lower())
    return "".join(
        "st" if each == "saint" else each for each in words if each not in ("and", "the")
    )


_CODES = {"uk": "gb"} | {
    _spelling(name): row[:2]
    for row in map(str.strip, _TABLE.split(";"))
    for name in (row[:2], *row[3:].split("/"))
}


def country_of(value: Any) -> str:
    """Of a cell that is known to hold one. Empty for "unknown", "ZZ" and the like."""
    if isinstance(value, Mapping):  # {"iso_code": "DE", "names": {...}}
        return next(filter(None, map(country_of, value.values())), "")
    return _of_text(value) if isinstance(value, str) and len(value) < 100 else ""


@lru_cache(maxsize=1024)
def _of_text(text: str) -> str:
    if flag := _FLAG.search(text):
        text = flag[0].translate(_FLAG_TO_CODE)
    return "" if text.strip().lower() == "n/a" else _CODES.get(_spelling(text), "")


def country_beside(lead: str, tail: str) -> str:
    """Of what stands before and after an address, where no header says what anything is.

    A wrong country is worse than none, and "NO" or "AG" may be anything. So only a flag counts,
    or else the first cell on either side that is not a number or a protocol.
    """
    if flag := _FLAG.search(lead + tail):
        return country_of(flag[0])
    columns, _, comment = tail.partition("#")
    for cell in (_first_cell(lead), _first_cell(columns)):
        code = _CODE.match(cell)  # as in "US-H-S +" or "US elite"
        if country := _whole(cell) or (code and country_of(code[0])):
            return country
    return _whole(_first_cell(comment))


def _first_cell(text: str) -> str:
    for words in map(str.split, _CELL.findall(text)):
        while words and (words[0][0].isdigit() or is_protocols(words[0])):
            del words[0]
        if words:
            return " ".join(words)
    return ""


def _whole(cell: str) -> str:
    return country_of(cell) if len(_spelling(cell)) > 2 or _CODE.fullmatch(cell) else ""
