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
# Simplified characters that stand for several traditional ones, of which OpenCC gives only one.
_VARIANTS = (
    "干:乾幹干 后:後后 里:裡裏里 台:臺台颱檯 面:面麵 发:發髮 只:只隻 余:餘余 云:雲云 丑:醜丑 "
    "斗:鬥斗 范:範范 谷:谷穀 几:幾几 制:制製 系:系係繫 松:松鬆 表:表錶 准:準准 历:歷曆 "
    "复:復複 冲:衝沖 征:徵征 钟:鐘鍾 游:遊游 于:於于 郁:鬱郁 朴:樸朴 咸:鹹咸 划:劃划 "
    "尽:盡儘 脏:髒臟 汇:匯彙 获:獲穫 须:須鬚 胡:胡鬍 卷:卷捲 周:周週 注:注註 志:志誌 "
    "签:籤簽 舍:捨舍 采:採采 托:託托 涂:塗涂 岳:嶽岳 杰:傑杰 姜:姜薑 丰:豐丰 伙:夥伙"
)
TRADITIONAL_VARIANTS = dict(pair.split(":") for pair in _VARIANTS.split())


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
