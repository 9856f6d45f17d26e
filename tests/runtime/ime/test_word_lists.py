import pytest

from lmtool.runtime.errors import InputError
from lmtool.runtime.ime import PinyinInput, UserMemory
from lmtool.runtime.ime.user_file import UserFile
from lmtool.runtime.ime.word_lists import import_words

WORDS = {("绿堃", "lv kun"), ("略琨", "lve kun")}
RIME = '# Rime dictionary\n---\nname: mine\nversion: "1"\n{}...\n\n'
FORMS = {
    "plain": "绿堃\n\n略琨  \n",
    "jieba": "绿堃 3 nr\n略琨 5\n",
    "jieba's tags": "绿堃 nr\n略琨 n\n",
    "run together": "绿堃 lvkun\n略琨\tlvekun\n",
    "pasted": "绿堃\u200b\n略\u00ad琨\n",
    "headings": "词语,拼音\n绿堃,lǜ kūn\n略琨,lve kun\n",
    "named columns": "No.,词频,拼音,词语\n1,3,lv kun,绿堃\n2,1,lve kun,略琨\n",
    "numbered rows": "序号,词语\n1,绿堃\n2,略琨\n",
    "meanings": "词语,释义,英文\n绿堃,人名,a name\n略琨,人名,a name\n",
    "empty rows": '词语,词频\n绿堃,3\n,\n略琨,1\n,\n,\n" "\n',
    "chinese commas": "绿堃，lv kun\n略琨；lve kun\n",
    "wide digits": "绿堃,lv kun,３\n略琨,lve kun,１\n",
    "tones": "绿堃 lǜ kūn\n略琨 Lue4 kun1\n",
    "libime": "绿堃 lv'kun -0.5\n略琨 lve'kun 0\n",
    "spreadsheet": '绿堃,"lv kun",3\n略琨;lüe kun\n',
    "excel": "sep=;\n词语;拼音\n绿堃;lv\u00a0kun\n略琨;lve kun\n",
    "fenced": "```text\n绿堃\n略琨\n```\n",
    "sogou": "'lv'kun 绿堃\n'lue'kun 略琨\n",
    "rime export": "# Rime export\n#@/db_name\tluna\n绿堃\tlv kun\t2\n略琨\tlue kun\n",
    "rime snapshot": "lv kun \t绿堃\tc=1 d=0.9 t=4\nlve kun \t略琨\tc=2 d=1 t=5\n",
    "rime dictionary": RIME.format("sort: by_weight\n") + "绿堃\tlv kun\t10%\n略琨\t\t7\n",
    "rime columns": RIME.format("columns:\n  - weight # first\n  - text\nsort: original\n")
    + "1\t绿堃\n2\t略琨\n",
}


def imported(memory):
    return {(entry.text, entry.pinyin) for entry in memory.imported}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_each_kind_of_list_is_read(ime, tmp_path, form, encoding, newline):
    (tmp_path / "words").write_text(FORMS[form], encoding, newline=newline)
    assert ime.import_words(tmp_path / "words") == 2
    assert imported(ime.memory) >= WORDS
    assert {text for text, _ in imported(ime.memory)} == {"绿堃", "略琨"}


def test_english_words_and_codes_are_kept_as_they_are(lm, tmp_path):
    text = "iPhone\nNew York\nCOVID-19,12\nZoë\t3\nme@example.org\tyx\n"
    (tmp_path / "words").write_text(text, "utf-8-sig")
    memory = UserMemory()
    assert import_words(memory, lm, tmp_path / "words") == 5
    plain = {(word, "") for word in ("iPhone", "New York", "COVID-19", "Zoë")}
    assert imported(memory) == plain | {("me@example.org", "yx")}


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("iPhone 15\nNew York\n", "iPhone 15"),
        ('"iPhone 15"\n', "iPhone 15"),
        ("iPhone 15\n绿堃 3 nr\n", "iPhone"),
        ("iPhone 15\n" + "".join(f"{'a' * n} {15 - n}\n" for n in range(1, 12)), "iPhone"),
    ],
)
def test_the_other_lines_tell_a_count_from_part_of_a_name(ime, tmp_path, text, word):
    (tmp_path / "words").write_text(text, "utf-8")
    ime.import_words(tmp_path / "words")
    assert [own for own, _ in imported(ime.memory) if "iPhone" in own] == [word]


@pytest.mark.parametrize(
    "line",
    [
        "乙腈 甲醇",
        "乙腈,甲醇",
        "乙腈、PCR",
        "乙腈，PCR",
        "apple, pear",
        "1,乙腈",
        "1. 乙腈",
        "1 乙腈",
        "1\tpear",
    ],
)
def test_several_words_or_a_row_number_are_refused_by_line(ime, tmp_path, line):
    (tmp_path / "words").write_text(f"绿堃\n{line}\n3D打印\n", "utf-8")
    with pytest.warns(UserWarning, match="The first is line 2"):
        ime.import_words(tmp_path / "words")
    assert {text for text, _ in imported(ime.memory)} == {"绿堃", "3D打印"}


def test_columns_are_found_after_words_with_letters(ime, tmp_path):
    (tmp_path / "words").write_text("word,pinyin\nT恤,t xu\nnginx,7\nAT&T 3 nz\n", "utf-8")
    ime.import_words(tmp_path / "words")
    assert imported(ime.memory) == {("T恤", "t xu"), ("nginx", ""), ("AT&T", "")}


def test_a_long_list_takes_one_save_and_pushes_nothing_out(chinese, tmp_path, monkeypatch, offered):
    words = [chr(0x4E00 + n // 150) + chr(0x5E00 + n % 150) for n in range(12_000)]
    (tmp_path / "words").write_text("\n".join([*words, "李琨"]), "utf-8")
    ime = PinyinInput(chinese, user_file=tmp_path / "user.json")
    ime.add_word("李堃")
    saves, write = [], UserFile.write
    monkeypatch.setattr(UserFile, "write", lambda *given: saves.append(write(*given)))
    assert ime.import_words(tmp_path / "words") == 12_001
    assert len(saves) == 1
    again = PinyinInput(chinese, user_file=tmp_path / "user.json")
    assert offered(again, "likun")[0] == "李堃" and "李琨" in offered(again, "likun", 8)


def test_bad_lines_are_counted_and_a_wrong_file_imports_nothing(ime, tmp_path):
    path = tmp_path / "words"
    path.write_text(f"绿堃\n{'长' * 65}\n略琨\n", "utf-8")
    with pytest.warns(UserWarning, match="The first is line 2"):
        assert ime.import_words(path) == 2
    ime.memory.clear()
    for data, message in [
        (("长" * 65).encode(), "Nothing was imported"),
        ("绿堃".encode("gb18030"), "gb18030"),
        (b"---\nimport_tables: [base]\n...\n", "no words"),
        ('["乙腈", "甲醇"]'.encode(), "Line 1 .* JSON"),
        (b'[\n  "nginx"\n]\n', "Line 1 .* JSON"),
        (b"iPhone 15\nWindows 11\n", "Line 1 .* a name or a word and its count"),
        (b"---\nname: mine\n", "ends its header"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=message):
            ime.import_words(path)
    with pytest.raises(InputError, match="Cannot read"):
        ime.import_words(tmp_path / "missing")
    assert not len(ime.memory)
    path.write_text("绿堃", "gb18030")
    assert ime.import_words(path, "gb18030") == 1


@pytest.mark.parametrize(
    "text",
    [
        "我的词表\n绿堃 lv kun\n略琨 lve kun\n天堃 tian kun\n",
        "我的词表,,\n词语,拼音,词频\n绿堃,lv kun,1\n略琨,lve kun,1\n天堃,tian kun,1\n",
        "我的词表\nSaved today\n\n词语,拼音\n绿堃,lv kun\n略琨,lve kun\n天堃,tian kun\n",
        "My names\n\n绿堃\n略琨\n天堃\n",
        "My names\n========\n绿堃\n略琨\n天堃\n",
        "Product,Sales\n绿堃,1\n略琨,2\n天堃,3\n",
        "My names\nProduct,Sales\n绿堃,1\n略琨,2\n天堃,3\n",
        "人名：\n绿堃\n略琨\n天堃\n",
    ],
)
def test_a_title_is_left_out_and_named(ime, tmp_path, text):
    (tmp_path / "words").write_text(text, "utf-8")
    with pytest.warns(UserWarning, match="Line 1 .* title") as caught:
        ime.import_words(tmp_path / "words")
    assert {entry.text for entry in ime.memory.imported} == {"绿堃", "略琨", "天堃"}
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Words\nnginx\nredis\n", "nginx redis"),
        ("词语 拼音\n绿堃 lv kun\n", "绿堃"),
        ("Word\tSales\nnginx\t4\nredis\t3\nTotal\t7\n", "nginx redis"),
        ("nginx\t4\nredis\t3\ntotal\t2\n", "nginx redis total"),
        ("Word Perfect\nnginx\nredis\nkafka\n", "Word Perfect nginx redis kafka"),
        ("nginx\n\nredis\n\nkafka\n\nistio\n", "nginx redis kafka istio"),
        ("# web\nnginx\n\n# data\nredis\nkafka\nhive\n", "nginx redis kafka hive"),
        ("Word,Phrase,Count\nnginx,restart nginx,4\nredis,flush redis,3\n", "nginx redis"),
        ('Note,Word,Count\n"web, proxy",nginx,4\ndata,redis,"1,234"\n', "redis nginx"),
        ("词汇\tci hui\n绿堃\tlv kun\n", "词汇 绿堃"),
        ("Count;Word\n0,25;nginx\n0,5;Smith, John\n", "Smith, John nginx"),
    ],
)
def test_headings_and_totals_are_told_from_words(ime, tmp_path, text, expected):
    (tmp_path / "words").write_text(text, "utf-8")
    ime.import_words(tmp_path / "words")
    assert " ".join(entry.text for entry in ime.memory.imported) == expected


def test_only_a_column_of_pinyin_is_read_as_pinyin(ime, tmp_path):
    for text in "词语,读法,词频\n曾行,zeng hang,3\n", "Term,Definition\nnginx,a web server\n":
        (tmp_path / "words").write_text(text, "utf-8")
        ime.import_words(tmp_path / "words")
    (tmp_path / "words").write_text("Words\napple, pear\nredis\n", "utf-8")
    with pytest.warns(UserWarning, match="The first is line 2"):
        ime.import_words(tmp_path / "words")
    assert imported(ime.memory) == {("曾行", "zeng hang"), ("nginx", ""), ("redis", "")}


def test_a_row_with_a_line_break_in_a_cell_is_left_out_and_named(ime, tmp_path):
    text = 'Word,Note\nnginx,"a server\nand proxy"\nredis,a store\nkafka,a log\n'
    (tmp_path / "words").write_text(text, "utf-8")
    with pytest.warns(UserWarning, match="The first is line 2"):
        ime.import_words(tmp_path / "words")
    assert imported(ime.memory) == {("redis", ""), ("kafka", "")}
