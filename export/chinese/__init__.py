"""The tables that pinyin input needs."""
