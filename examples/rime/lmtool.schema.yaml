# A Rime schema whose candidates come from `lmtool serve`. docs/input-methods.md says how to use it.
schema:
  schema_id: lmtool
  name: 拼音 lmtool
  version: "1"

lmtool:
  # Run by the shell. Use full paths, since the desktop does not know your virtual environment.
  command: lmtool serve ~/chinese.onnx
  candidates: 20

engine:
  processors: [speller, punctuator, selector, navigator, express_editor]
  segmentors: [abc_segmentor, punct_segmentor, fallback_segmentor]
  translators: [punct_translator, "lua_translator@*lmtool"]

speller:
  alphabet: abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ
  delimiter: "'"

punctuator:
  half_shape:
    ",": {commit: ，}
    ".": {commit: 。}
    "?": {commit: ？}
    "!": {commit: ！}
