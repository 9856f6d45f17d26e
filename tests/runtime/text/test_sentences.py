import json
import textwrap
import time
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.documents import LONGEST_PARAGRAPH
from lmtool.runtime.text.sentences import Cleaner, read_sentences
from lmtool.runtime.text.settings import ReadingSettings, TextSettings

PARAGRAPHS = [
    "The ferry left at dawn, and Mr. Lee watched it from the well-known pier until the fog had "
    "taken it. He walked home by the long road. Nobody had thought to light the stove, so he "
    "sat down in his coat and began the letter that he had put off all winter.",
    "It was short.",
    "By noon the wind had turned, and the boats that had gone out early came back one after "
    "another with nothing in them. His sister counted them from the kitchen window, as she "
    "always did, and found that one was missing.",
] * 4


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.txt", pretokenized=False, note=lambda _: None, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        control = options.pop("control_characters", "drop")
        kind = TextSettings(pretokenized=pretokenized, control_characters=control)
        reading = ReadingSettings(**options)
        return list(read_sentences(tmp_path / name, reading, kind, note))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Lee left. He ran.", ["Mr. Lee left.", "He ran."]),
        ("他说：“好。”然后走了。", ["他说：“好。”", "然后走了。"]),
        ("4.增长３．５％。好。", ["4.增长３．５％。", "好。"]),
        ("<p>Tom &amp; Ann</p><script>x()</script>", ["Tom & Ann"]),
        ("<li>a <b>bo</b>ld</li><li>b<br/>c</li>", ["a bold", "b", "c"]),
        ('<style>\np {}\n</style><!-- x\ny -->go <a\nhref="x"\nid=y>on</a>', ["go on"]),
        ("if a<b then c>d", ["if a<b then c>d"]),
        ("the <unk> said <s> </s> <pad> R&D &copy", ["the <unk> said <s> </s> <pad> R&D &copy"]),
        ("a <script> tag\nruns if x <b\nor not", ["a <script> tag", "runs if x <b", "or not"]),
        ("见 https://example.com/a?b=1 ，好👍🏽 3个", ["见 ，好 3个"]),
        ("见www.example.com。好", ["见 。", "好"]),
        ("a👨‍👩‍👧b 1️⃣ 🇫🇷 #2 ©", ["a b #2 ©"]),
        ("so\xadft\x07 \x1b[1mand\u200b\tso", ["soft and so"]),
    ],
)
def test_cleaning_and_splitting(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    "sentences",
    [
        ["Rivera et al. [12] tested it."],
        ["Eq. (4) needs approx. 5 steps.", "It holds."],
        ['"Stop!" Mary shouted.'],
        ["“Who is it?” Mr. Lee asked, and rose."],
        ['"Help!" The old man almost screamed.'],
        ['"What?" Éva wanted to know.'],
        ["«Стой!» — крикнула Маша."],
        ["“快跑！”她大叫起来。"],
        ["“走吧。”", "他想起了母亲。"],
        ["「行くの？」と彼は聞いた。"],
        ["《你好吗？》是一本书。", "很好。"],
        ['A ½" pipe.', "It leaks.", 'A 3 " pipe.'],
        ["In the '80s we ran.", "It was fun.", "The kids' game."],
        ['"Why?"', "She did not know."],
        ["“你去吗？”他问。"],
        ["“走！”老王大声喊道。", "大家都走了。"],
        ["“好。”", "他说：“走吧。”"],
        ['The rod is 5" long.', "It bent.", 'We bought a 6" rod.'],
        ['"I am 5" was all she said.', "We left."],
        ["Hi.", ":( It rained.", "We left.", ":) Yes."],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(read, sentences):
    assert read((" " if sentences[0][1].isascii() else "").join(sentences)) == sentences


@pytest.mark.parametrize("between", ["\n", " "])
@pytest.mark.parametrize("count", [2, 3000])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("Put a <script> tag in the head.", "End it with </script> as usual."),
        ("<style> opens a sheet.", "</style> closes it."),
        ("A comment opens with <!-- in a page.", "Then a --> b follows."),
    ],
)
def test_prose_between_two_mentions_of_a_tag_is_kept(read, first, last, count, between):
    middle = [f"Item {number} is (still) here." for number in range(count)]
    found = read(between.join([first, *middle, last]))
    assert " ".join(found).count("(still) here.") == count
    assert found[0] == first


@pytest.mark.parametrize("message", ["see you (maybe) :)", "好的(笑)", "x = f(y); so it goes"])
@pytest.mark.parametrize("count", [0, 500])
@pytest.mark.parametrize(("opens", "closes"), [("<script>", "</script>"), ("<!--", "-->")])
def test_short_messages_between_two_mentions_are_kept(read, opens, closes, message, count):
    found = read("\n".join([f"use {opens} here", *[message] * count, f"end with {closes} ok"]))
    assert found[:-1] == [f"use {opens} here", *[message] * count]


def test_abbreviations_are_those_of_the_language():
    cleaner = Cleaner(ReadingSettings(), TextSettings(language="de"))
    assert cleaner.sentences("Er kam am 3. Mai. Gut.") == ["Er kam am 3. Mai.", "Gut."]


@pytest.mark.parametrize("count", [30, 2000])
@pytest.mark.parametrize(
    "form", ["Fine. See you at the pier on day {n}", "fine. see you {far}there"]
)
def test_messages_with_stops_inside_are_not_joined(read, form, count):
    lines = [form.format(n=n, far="way over " * (n % 7)) for n in range(count)]
    found = read(textwrap.fill(PARAGRAPHS[0], 45) + "\n\n" + "\n".join(lines))
    assert found == read(PARAGRAPHS[0]) + read("\n".join(lines), unwrap="no")


def test_the_share_that_cleaning_removed_is_told(read):
    notes = []
    read("0123 <b>bold</b> 56789", note=notes.append)
    assert notes[0].endswith("a.txt: read as plain text; cleaning removed 35.0%.")


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize("ending", ["", "?", "."])
@pytest.mark.parametrize("repeats", [1, 100])
def test_wrapped_prose_and_one_line_messages_may_share_a_file(read, repeats, ending, gap):
    paragraphs = PARAGRAPHS[:3] * repeats
    wrapped = "\n\n".join(textwrap.fill(text, 70) for text in paragraphs)
    messages = [f"see you at the {'old ' * (n % 14)}pier on day {n}{ending}" for n in range(2000)]
    prose = read("\n".join(paragraphs))
    assert read(gap.join([wrapped, "\n".join(messages)])) == prose + messages


def test_a_time_is_not_cut_in_two(read):
    times = [f"会议{n}在8：30开始" for n in range(20)]
    assert read("\n".join(times), unit="utterance") == times


def test_clean_ups_can_be_turned_off(read):
    text = "<b>a</b> http://x 👍 \x07"
    keep = dict.fromkeys(("html", "links", "emoji", "control_characters"), "keep")
    assert read(text, **keep) == [text]


def test_units(read):
    text = "你好，朋友。He paid 1,000, then left."
    assert read(text, unit="line") == read(text, pretokenized=True) == [text]
    clauses = [f"他付了{n},000，" for n in range(200)]
    utterances = read("".join(clauses), unit="utterance")
    assert "".join(utterances) == "".join(clauses)
    assert 70 < len(utterances) < 130
    assert all(utterance.endswith("，") for utterance in utterances)


@pytest.mark.parametrize("width", [50, 70, 100])
@pytest.mark.parametrize(("within", "between"), [("\n", "\n\n"), ("\n", "\n"), ("\n\n", "\n\n\n")])
def test_wrapped_text_reads_as_unwrapped(read, width, within, between):
    notes = []
    wrapped = between.join(within.join(textwrap.wrap(text, width)) for text in PARAGRAPHS)
    assert read(wrapped, note=notes.append) == read("\n".join(PARAGRAPHS))
    assert "lines are joined" in notes[0]
    assert len(read(wrapped, unwrap="no")) > len(read(wrapped))


def test_chinese_wrapped_by_characters_is_joined_despite_its_latin_words(read):
    text = "".join(f"渡船{'Ferry-Express'[: n % 14]}号开走了，他一直看着。" for n in range(28))
    wrapped = "\n".join(text[start : start + 23] for start in range(0, len(text), 23))
    assert len(read("\n\n".join([wrapped] * 3))) == 3 * 28


def test_wrapped_chinese_is_joined_without_spaces(read):
    text = "天亮的时候渡船开走了，他站在码头上一直看着。后来他沿着大路慢慢走回了家。" * 20
    assert read("\n".join(textwrap.wrap(text, 35))) == read(text)


@pytest.mark.parametrize(
    "line",
    [
        "THE FERRY LEFT AT DAWN AND HE WATCHED IT GO FROM THE PIER",
        "江上春風起，山前夜雨來。故人何處去，獨坐對寒梅。",
    ],
)
def test_lines_that_stand_alone_are_not_joined(read, line):
    assert read(f"{line}\n" * 30) == read(line) * 30


def test_line_breaks_in_an_html_file_are_spaces(read):
    assert read("<h1>Title</h1>\n<p>One\ntwo.</p>", "a.html") == ["Title", "One two."]


def test_json_lines(read):
    records = [{"body": "One. Two\nthree \ud83d"}, {"body": None}, "Four"]
    text = "\n\n".join(map(json.dumps, records))
    assert read(text, "a.jsonl", text_field="body") == ["One.", "Two", "three", "Four"]
    with pytest.raises(InputError, match=r"line 1.*It has: body.*text_field"):
        read(text, "a.jsonl")
    with pytest.raises(InputError, match="line 2, is not JSON"):
        read('"a"\n{', "a.jsonl")


@pytest.mark.parametrize(
    "unit", ["<a" + "\n" * 4000, "<a\n" + "b\n" * 2000], ids=["blank", "words"]
)
def test_tags_that_never_end_do_not_stall(read, unit):
    began = time.process_time()
    assert read(unit * 50).count("<a") == 50
    assert time.process_time() - began < 3


def test_one_huge_line_is_read_in_bounded_memory(tmp_path, read):
    read("Loads the libraries.")
    (tmp_path / "a.txt").write_text("seven words make up this whole text " * 300_000)
    tracemalloc.start()
    sentences = read_sentences(tmp_path / "a.txt", ReadingSettings(), TextSettings())
    sizes = [(len(sentence), sentence.count(" ") + 1) for sentence in sentences]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sizes)[0] <= LONGEST_PARAGRAPH
    assert sum(words for _, words in sizes) == 2_100_000
    assert peak < 5_000_000


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text() | st.text("aB1 .!?\"'“”()。！．…你,"), st.sampled_from(["sentence", "utterance"]))
def test_splitting_loses_nothing(text, unit):
    reading = ReadingSettings(unit=unit, links="keep", emoji="keep", private="keep")
    sentences = Cleaner(reading, TextSettings(control_characters="keep")).sentences(text)
    assert "".join("".join(sentences).split()) == "".join(text.split())
