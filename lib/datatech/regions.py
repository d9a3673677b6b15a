"""The three regions, and the ways in which people write them."""

from typing import NamedTuple

from lib.datatech.errors import NotUnderstood
from lib.datatech.spelling import words


class Region(NamedTuple):
    id: int
    name: str
    code: str


HANOI = Region(1, "Hanoi", "HN")
HO_CHI_MINH_CITY = Region(2, "Ho Chi Minh City", "HCM")
DA_NANG = Region(3, "Da Nang", "DN")
REGIONS = (HANOI, HO_CHI_MINH_CITY, DA_NANG)

SPELLINGS = {
    **dict.fromkeys(["hanoi", "hn"], HANOI),
    **dict.fromkeys(["hochiminh", "hcm", "hcmc", "saigon", "sg"], HO_CHI_MINH_CITY),
    **dict.fromkeys(["danang", "dn"], DA_NANG),
}
EVERYWHERE = ("all", "allregions", "tatca")


def regions_named(text: str | None) -> tuple[Region, ...]:
    """The one region that `text` names; or all of them, if it is blank or says so."""
    if not text or text.isspace():
        return REGIONS
    spelling = "".join(words(text)).removeprefix("thanhpho").removeprefix("tp").removesuffix("city")
    if spelling in EVERYWHERE:
        return REGIONS
    if spelling not in SPELLINGS:
        valid = ", ".join(f"{region.name} ({region.code})" for region in REGIONS)
        raise NotUnderstood(f"{text!r:.80} is not a region. Give one of {valid}, or leave it out for all.")
    return (SPELLINGS[spelling],)
