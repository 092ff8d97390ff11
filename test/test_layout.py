import re

import pytest

from test.support.installations import ROOT


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("teststep", r"easybuild\.(easyblocks|torchtools|framework_patches)|torch"),
        ("teststep/worker", "easybuild"),
        ("torchtools", r"easybuild\.(easyblocks\.pytorch|framework_patches)"),
        ("torchtools/scripts", "easybuild"),
        ("framework_patches", r"easybuild\.(easyblocks\.pytorch|torchtools)|torch"),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    sources = list((ROOT / "easybuild" / folder).rglob("*.py"))
    assert sources
    assert not [path for path in sources if re.search(rf"^ *(from|import) ({forbidden})\b", path.read_text(), re.M)]


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"
