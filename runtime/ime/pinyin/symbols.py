"""What is typed besides Chinese: its punctuation, and emoji by name."""

from functools import cache

_MARKS = dict(zip(",.?!:;()\\<>[]$~", "，。？！：；（）、《》【】￥～", strict=True))
_MARKS |= {"^": "……", "_": "——"}
_QUOTES = {'"': ("“", "”"), "'": ("‘", "’")}
# What people type for the commonest emoji, whose names in Unicode are descriptions.
_EVERYDAY_NAMES = (
    "笑:😄😊 微笑:😊 哈哈:😄 哈哈哈:🤣 笑哭:😂 开心:😄 哭:😭😢 难过:😢 伤心:💔 "
    "生气:😠 害羞:😳 尴尬:😅 无语:😑 惊讶:😮 思考:🤔 困:😪 晚安:🌙 亲亲:😘 喜欢:😍 "
    "爱:❤️ 爱心:❤️ 赞:👍 点赞:👍 加油:💪 谢谢:🙏 拜托:🙏 好的:👌 再见:👋 庆祝:🎉 "
    "恭喜:🎉 生日快乐:🎂 蛋糕:🍰 花:🌸 苹果:🍎 咖啡:☕ 下雨:🌧️ 月亮:🌙 钱:💰 酷:😎"
)


def chinese_mark(key: str, before: str) -> str:
    """Return what a key writes in Chinese text, after `before`. Most keys write themselves."""
    if key in _QUOTES:
        opening, closing = _QUOTES[key]
        if key == "'" and before[-1:].isascii() and before[-1:].isalpha() and opening not in before:
            return key  # as in "it's"
        return closing if before.rfind(opening) > before.rfind(closing) else opening
    if key in (".", ":", ",") and before[-1:].isdecimal():  # 3.5, 8:30, 1,000
        return key
    return _MARKS.get(key, key)


@cache
def emoji_by_name() -> dict[str, list[str]]:
    """Return the emoji that each Chinese word names."""
    import emoji

    names: dict[str, list[str]] = {}
    for name, listed in (pair.split(":") for pair in _EVERYDAY_NAMES.split()):
        names[name] = [found["emoji"] for found in emoji.emoji_list(listed)]
    emoji.config.load_language("zh")
    for symbol, data in emoji.EMOJI_DATA.items():
        is_ideograph = "\U0001f200" <= symbol < "\U0001f300"  # 🉐 is no picture of 得.
        if data["status"] == emoji.STATUS["fully_qualified"] and "zh" in data and not is_ideograph:
            names.setdefault(data["zh"].strip(":"), []).append(symbol)
    return names
