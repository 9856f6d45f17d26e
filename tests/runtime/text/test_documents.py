import csv
import gzip
import io
import json
import os
import threading
import time
from typing import get_args

import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from lmtool.runtime.errors import InputError
from lmtool.runtime.text.documents import Document
from lmtool.runtime.text.settings import Format, ReadingSettings

TEXTS = ["We left at dawn, as planned.", 'She said "no" to all of it.', "今天的天气很好。"] * 3


@pytest.fixture
def read(tmp_path):
    def read(name, content, verbatim=False, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        document = Document(tmp_path / name, ReadingSettings(**options), verbatim=verbatim)
        return [" ".join(paragraph.split()) for paragraph in document]

    return read


def table(header, delimiter=",", **options):
    out = io.StringIO()
    rows = [[number, "Ann Lee", text, "2021-03-05"] for number, text in enumerate(TEXTS)]
    csv.writer(out, delimiter=delimiter, **options).writerows([header] * bool(header) + rows)
    return out.getvalue()


def each(form):
    return "".join(form.format(text=text, n=n) for n, text in enumerate(TEXTS, 1))


NAMED, UNNAMED = ["id", "who", "text", "day"], ["id", "who", "review", "day"]
JSON_LINES = "".join(json.dumps({"id": "12", "text": text}) + "\n" for text in TEXTS)
FILES = {
    "named.csv": table(NAMED),
    "unnamed.csv": table(UNNAMED),
    "headless.csv": table([]),
    "capitals.csv": table([" Id", " Who", " Text", " Day"]),
    "semicolons.csv": "sep=;\n" + table(UNNAMED, ";"),
    "titled.csv": "Export of March,,,\n,,,\n" + table(UNNAMED) + ",,,\n",
    "grouped.csv": "About,,Words,When\n" + table(UNNAMED),
    "commas.tsv": table(NAMED),
    "labelled.txt": each("good\t{text}\t{n}\n"),
    "coloured.txt": each("\x1b[1mutt{n}\x1b[0m\xa0{text}\n"),
    "bare.csv": "sentence\n" + each("{text}\n"),
    "unquoted.csv": "id,text\n" + each("{n},{text}\n"),
    "typed.csv": "id,type,content\n" + each("{n},text,{text}\n"),
    "table.txt": table(NAMED),
    "quoted.tsv": table(NAMED, "\t"),
    "bare.tsv": "id\tsentence\n" + each("{n}\t{text}\n"),
    "tabs.txt": each("{n}\teng\t{text}\n"),
    "wiki_00": JSON_LINES,
    "wiki_01.gz": gzip.compress(JSON_LINES.encode()),
    "text": each("1272-128104-000{n} {text}\n"),
    "aishell.txt": each("BAC009S0002W012{n}\t{text}\n"),
    "noisy.txt": each("utt{n} [noise] {text} <SIL>\n"),
    "a.srt": each("{n}\r\n00:00:0{n},000 --> 00:00:0{n},900\r\n<i>{text}</i>\r\n\r\n"),
    "packed.srt": each("{n}\n00:00:0{n},000 --> 00:00:0{n},900\n- {text}\n"),
    "srt.txt": each("{n}\n00:00:0{n},000 --> 00:00:0{n},900\n[music]\nANN: {text}\n\n"),
    "a.vtt": "WEBVTT\n\nNOTE a remark\non two lines\n\nSTYLE\n::cue { color: red }\n\n"
    + each("cue-{n}\n00:0{n}.000 --> 00:0{n}.900 align:start\n<v Ann>{text}\n\n"),
    "a.ass": "[Script Info]\nTitle: x\n[Events]\n"
    + each("Dialogue: 0,0:00:0{n}.00,0:00:09.00,Default,,0,0,0,,{{\\an8}}{text}\n"),
    "android.txt": "3/5/21, 9:00\u202fPM - Ann joined\n3/5/21, 9:00 PM - Bo: <Media omitted>\n"
    + each("3/5/21, 9:0{n}\u202fPM - Ann Lee: {text}\n"),
    "iphone.txt": each("\u200e[05.03.21, 21:0{n}:00] Ann: {text}\n"),
    "dated.txt": each("2021-03-0{n} Ann: {text}\n"),
    "irc.txt": each("[12:0{n}] <ann> {text}\n"),
    "wechat.txt": each("2021/3/5 下午3:2{n} 张三：{text}\n"),
    "qq.txt": each("2021-03-05 12:30:0{n} 张三(12345)\n{text}\n\n"),
    "telegram.txt": each("Ann Lee, [05.03.21 12:3{n}]\n{text}\n\n"),
    "bars.txt": each("2021-03-05 12:0{n} | Ann Lee | {text}\n"),
    "commas.txt": each("2021-03-05 12:0{n},Ann,{text}\n"),
    "voices.tsv": "sentence\taccent\n" + each("{text}\tUnited States English\n"),
    "page.txt": "<!DOCTYPE html><style>p {}</style><script>\nlet a = '<p>no'\n</script>"
    + each("<p><my-tag>{text}</my-tag><!-- Not this. Nor this. --></p>\n"),
    "a.md": "---\ntitle: x\n---\n"
    + each("- **{text}**\n\n```sh\nls -l\n\nrm\n```\n![a](b.png)\n\n"),
    "headings.txt": each("## {text}\n\n"),
    "links.txt": each("[{text}](a/b.html)\n\n"),
    "padded.txt": each("0000{n} {text}\n"),
    "trailing.trn": each("{text} (spk1-utt{n})\n"),
    "piped.txt": each("LJ001-000{n}|{text}\n"),
    "ids.txt": each("utt{n},{text}\n"),
    "one-column.csv": each("{text}\n"),
    "array.txt": json.dumps([{"Text": text} for text in TEXTS]),
    "turns.jsonl": json.dumps({"text": TEXTS}),
    "weekday.txt": each("Friday, March 5th, 2021 9:0{n} PM Ann: {text}\n"),
    "yearless.txt": each("03-0{n} 12:00 Ann: {text}\n"),
    "colons.txt": each("2021-03-0{n}: Ann: {text}\n"),
    "epoch.txt": each("161500000{n} Ann: {text}\n"),
    "han-date.txt": each("2021年3月{n}日 张三：{text}\n"),
    "han-time.txt": each("【2021-03-05 星期五 12：0{n}】张三：{text}\n"),
    "han-name.txt": each("张三(2021-03-05 12:0{n}:00):{text}\n"),
    "slack.txt": each("Ann Lee  9:0{n} PM\n{text}\n"),
    "discord.txt": each("Ann — Today at 9:0{n} PM\n{text}\n"),
    "name-above.txt": each("Ann Lee\nMar 5, 2021 9:0{n}pm\n{text}\n\n"),
    "name-below.txt": each("Mar 05, 2021  9:0{n}:00 PM\nAnn Lee\n{text}\n\n"),
    "whisper.txt": each("[00:0{n}.000 --> 00:0{n}.900]  {text}\n"),
    "meeting.vtt": "WEBVTT\n\n" + each("00:0{n}.000 --> 00:0{n}.900\nAnn Lee: {text}\n\n"),
    "dashes.srt": each("{n}\n00:00:0{n},000 –> 00:00:0{n},900\n{text}\n\n"),
    "no-cues.srt": each("{text}\n"),
    "indented.md": each("    {text}\n\n") + "# \n\n    x = f(y)\n",
    "unclosed.md": "```\n" + each("{text}\n\n"),
    "unclosed.html": "<script>" + each("<p>{text}</p>\n"),
    "markdown.txt": each("## [{text}](a/b.html)\n\n"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_its_text_alone(read, name):
    assert read(name, FILES[name]) == TEXTS


@pytest.mark.parametrize(
    "form",
    [
        "{n}. {text}\n",
        "199{n} was the year. {text}\n",
        "mp3 files: {text}\n",
        "2021年3月{n}日，{text}\n",
        "# {text}\n",
        "增幅如下：{text}\n会议在8：30开始\n",
        "See you at 10:3{n}\n",
        "8:3{n}开会。{text}\n",
        "${n}00 each. {text}\n",
        "{{a}} {text}\n",
        "\t{text}\n",
        "{text}\t{text}\n",
        "19{n}0s {text}\n",
        "1{n}-year-old {text}\n",
        "1,000,00{n} people said: {text}\n",
        "We met on 3/5/2021 12:0{n}: {text}\n",
        "10:3{n} is fine by me\n{text}\nsee you then\n",
    ],
)
def test_plain_text_is_not_taken_for_a_format(read, form):
    assert read("a.txt", each(form)) == [" ".join(line.split()) for line in each(form).splitlines()]


@pytest.mark.parametrize("name", ["named.csv", "text", "dated.txt", "wiki_00"])
def test_the_format_can_be_given(read, name):
    assert read(name, FILES[name], format="text", unwrap="no") == FILES[name].splitlines()


def test_pretokenized_text_is_taken_out_of_its_format_and_no_more(read):
    assert read("text", "utt1 a <b> [x]\nutt2 c\n", verbatim=True) == ["a <b> [x]", "c"]


def test_a_table_with_no_plain_choice_lists_its_columns(read):
    both = "id,title,body\n" + each('{n},The title of this one,"The body,\nin two lines"\n')
    with pytest.raises(InputError, match=r"columns are: id, title, body.*--text-field"):
        read("a.csv", both)
    assert read("a.csv", both, text_field="title") == ["The title of this one"] * 9
    assert read("a.csv", both, text_field="3") == ["The body,", "in two lines"] * 9
    with pytest.raises(InputError, match="columns are: id, who"):
        read("a.csv", "id,who\n" + each("{n},Ann Lee\n"))
    with pytest.raises(InputError, match='no column "absent"'):
        read("a.csv", table(UNNAMED), text_field="absent")


@pytest.mark.parametrize("row", ['9,Bo,"never closed,x', "9,Bo,one, two,x"])
def test_a_broken_row_is_named_and_swallows_nothing(read, row):
    with pytest.raises(InputError, match=r"a\.csv, line \d+, is no row"):
        read("a.csv", table(NAMED) + row + "\n10,Bo,fine,x\n")


def test_two_lines_that_begin_like_ids_are_prose(read):
    assert read("a.txt", "MP3 is old\nPS5 is new\n") == ["MP3 is old", "PS5 is new"]


def test_a_row_without_the_column_counts_as_removed(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,four\nlost\n")
    document = Document(tmp_path / "a.csv", ReadingSettings())
    assert document.report(len("".join(document))).dropped == 0.5


def test_a_chat_may_have_long_messages(read):
    assert read("a.txt", each("3/5/21, 9:0{n} - Ann: {text}\n" + "and so on\n" * 5))[::6] == TEXTS


def test_a_page_of_unfinished_tags_does_not_stall(read):
    began = time.process_time()
    assert read("a.html", "<a " * 20_000)
    assert time.process_time() - began < 3


def test_a_lone_quote_in_a_tsv_is_text(read):
    assert read("a.tsv", 'id\ttext\n1\t"Go on\n2\tand on\n') == ['"Go on', "and on"]


@pytest.mark.trains
def test_parquet(read, tmp_path):
    import pyarrow
    from pyarrow.parquet import write_table

    columns = {"id": range(10), "who": ["Ann"] * 10, "review": [*TEXTS, None]}
    write_table(pyarrow.table(columns), tmp_path / "made", row_group_size=4)
    data = (tmp_path / "made").read_bytes()
    assert read("a.parquet", data) == read("bare", data) == TEXTS
    assert read("a.parquet", data, text_field="who") == ["Ann"] * 10
    with pytest.raises(InputError, match="columns are: id, who, review"):
        read("a.parquet", data, text_field="body")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read("a.parquet", data[:-20])


@pytest.mark.trains
def test_parquet_columns_of_other_kinds(read, tmp_path):
    import pyarrow
    from pyarrow.parquet import write_table

    def data(**columns):
        write_table(pyarrow.table(columns), tmp_path / "made")
        return (tmp_path / "made").read_bytes()

    times = pyarrow.array([2**60 + 1] * 9, pyarrow.timestamp("ns"))
    coded = pyarrow.array(TEXTS).dictionary_encode()
    assert read("a.parquet", data(time=times, audio=[b"\xff"] * 9, said=coded)) == TEXTS
    assert read("a.parquet", data(text=[text.encode() for text in TEXTS])) == TEXTS
    assert read("a.parquet", data(a=TEXTS[::-1], b=TEXTS), text_field="2") == TEXTS
    with pytest.raises(InputError, match=r"holds struct.*columns are: text"):
        read("a.parquet", data(text=[{"en": text} for text in TEXTS]))
    with pytest.raises(InputError, match="columns are: time"):
        read("a.parquet", data(time=times))


def test_a_sentence_runs_on_over_lines_and_cues(read):
    cues = ["We left at dawn\nand we", "never came back.", "- Why?\n- No boat.", "1984"]
    text = "".join(f"{n}\n00:00:01,000 --> 00:00:02,000\n{cue}\n\n" for n, cue in enumerate(cues))
    assert read("a.srt", text) == [
        "We left at dawn and we never came back.",
        "Why?",
        "No boat.",
        "1984",
    ]


def test_rolling_captions_give_each_line_once(read):
    cues = ["we<00:00:01.500><c> left</c>", "we left\nat<00:00:02.500><c> dawn</c>", "at dawn"]
    text = "WEBVTT\n\n" + "".join(f"00:01.000 --> 00:02.000\n \n{cue}\n\n" for cue in cues)
    assert " ".join(read("a.vtt", text)) == "we left at dawn"


def test_names_without_times_go_when_asked(read):
    assert read("a.txt", each("Ann: {text}\n"), format="chat") == TEXTS


def test_a_chat_whose_names_have_no_end_is_refused(read):
    with pytest.raises(InputError, match=r"chat export.*--format"):
        read("a.txt", each("2021-03-05 12:0{n} Ann {text}\n"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_recognised_and_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[JSON_LINES], daemon=True).start()
    document = Document(pipe, ReadingSettings())
    assert document.peek(1) == TEXTS[0]
    assert list(document) == TEXTS
    assert 'JSON Lines, field "text"' in str(document.report(0))


SCRAPS = [*'\n\n\n ,\t"1|\0\u200b', "text", "a b c.", "<![", "<script>", "<!--", "-->", "```"]
SCRAPS += ["00:01.000 --> 00:02.000", '{"text":"a"}', "2021-03-05 12:30", "Ann:", "utt1"]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(SCRAPS)).map("".join), st.sampled_from(get_args(Format)))
@example("\u200b", "auto")
@example("<![a b", "html")
def test_any_file_is_read_or_refused_by_name(read, text, kind):
    assume(kind != "parquet")
    try:
        assert all(read("a.txt", text, format=kind))
    except InputError as error:
        assert "a.txt" in str(error)
