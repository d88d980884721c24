"""The pure rules: pages, packs, ranges, and what a manifest may say."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasq.artifacts.base import StoredFile
from nasq.datasets.manifest import Entry, Manifest, Page, Place, hash_of, page_name
from nasq.datasets.packing import batches, pack, ranges
from nasq.datasets.sweep import unwanted

CONTENTS = st.lists(st.binary(min_size=1, max_size=20), max_size=20)


def entries_of(contents):
    return [Entry(f"{n}", "file", len(each), (hash_of(each),)) for n, each in enumerate(contents)]


def by_hash(contents):
    return {hash_of(each): each for each in contents}


@given(CONTENTS, CONTENTS)
def test_a_pack_has_only_what_is_new_and_its_ranges_lead_to_every_file(earlier, contents):
    old_name, old_pack, stored = pack(by_hash(earlier), {})
    name, new_pack, places = pack(by_hash(contents), stored)
    assert len(new_pack) == sum(map(len, set(contents) - set(earlier)))
    packs, read = {old_name: old_pack, name: new_pack}, {}
    found = ranges(entries_of(contents), places)
    for each in found:
        for entry in each.entries:
            offset = places[entry.hashes[0]].offset - each.start
            read[int(entry.path)] = packs[each.pack][each.start : each.end][offset:][: entry.size]
    assert read == dict(enumerate(contents))
    assert len(found) <= 2


@pytest.mark.parametrize("seed", range(10))
def test_a_new_file_leaves_nearly_all_pages_alone(seed):
    draw, content = random.Random(seed), bytes(200_000)
    entries = [Entry(f"{n}", "file", len(content), (draw.randbytes(32).hex(),)) for n in range(2001)]
    new = draw.choice(entries)
    before = list(batches((entry, content) for entry in entries if entry != new))
    after = list(batches((entry, content) for entry in entries))
    assert [entry for batch in after for entry in batch.entries] == entries
    assert 50 < len(after) < 200
    assert (
        len({page_name(each.entries) for each in after} - {page_name(each.entries) for each in before}) <= 4
    )


def test_files_that_are_all_the_same_make_pages_of_the_usual_size():
    for digits in ("0" * 64, "f" * 64):
        same = ((Entry(f"{n}", "file", 1, (digits,)), b".") for n in range(20_000))
        assert 2 <= len(list(batches(same))) <= 20


@given(CONTENTS)
def test_a_page_is_read_as_it_was_written_and_only_under_its_own_name(contents):
    page = Page(entries_of(contents), pack(by_hash(contents), {})[2])
    assert Page.decode(page.encode(), page_name(page.entries)) == page
    with pytest.raises(ValueError, match="other entries"):
        Page.decode(page.encode(), page_name(entries_of([*contents, b"more"])))


@pytest.mark.parametrize("path", ["../x", "/x", "a/../../x", "a//b", "", ".", "a/..", "a/", "a\0"])
def test_a_path_that_could_lead_out_is_refused(path):
    page = Page([Entry(path, "folder", 0, ())], {})
    with pytest.raises(ValueError, match="lead out"):
        Page.decode(page.encode(), page_name(page.entries))
    manifest = Manifest(path, 1, 0, []).encode()
    with pytest.raises(ValueError, match="lead out"):
        Manifest.decode(manifest, hash_of(manifest))


def test_a_pack_outside_the_store_is_refused():
    page = Page(entries_of([b"x"]), {hash_of(b"x"): Place("../../x", 0)})
    with pytest.raises(ValueError, match="pattern"):
        Page.decode(page.encode(), page_name(page.entries))


@given(st.booleans(), st.booleans(), st.sampled_from([0, 1, 30]))
def test_an_object_goes_only_if_it_is_unused_and_either_released_or_old(is_used, is_released, days):
    chosen = unwanted([StoredFile("x", 1, 0)], {"x" * is_used}, {"x" * is_released}, days * 86400)
    assert bool(chosen) == (not is_used and (is_released or days == 30))
