-- A Rime translator that asks `lmtool serve` for its candidates.
-- Lua's io.popen goes one way only, so the replies come back through a named pipe.

local translator = {}
local server -- One process serves every window.

local function start(command)
  local maker = io.popen('folder=$(mktemp -d) && mkfifo "$folder/replies" && echo "$folder"')
  local folder = maker:read("l")
  maker:close()
  local pipe = folder .. "/replies"
  -- If the server ends, `cat` goes on reading: writing to a closed pipe would kill the host.
  local script = "{ %s\n} > '%s'; exec cat > /dev/null"
  local requests = io.popen(script:format(command, pipe), "w")
  local replies = io.open(pipe)
  os.remove(pipe)
  os.remove(folder)
  return { requests = requests, replies = replies }
end

local function quote(text)
  local function escape(character)
    return ("\\u%04x"):format(character:byte())
  end
  return '"' .. text:gsub('[%z\1-\31"\\]', escape) .. '"'
end

function translator.init(env)
  local config = env.engine.schema.config
  env.count = config:get_int("lmtool/candidates") or 20
  server = server or start(config:get_string("lmtool/command"))
end

function translator.func(keys, segment, env)
  if not segment:has_tag("abc") then
    return
  end
  local context = env.engine.context.commit_history:latest_text()
  local request = '{"method": "candidates", "keys": %s, "context": %s, "k": %d}\n'
  server.requests:write(request:format(quote(keys), quote(context), env.count))
  server.requests:flush()
  -- With no reply there is no candidate, and Rime commits the keys as they are.
  local reply = server.replies:read("l") or ""
  -- A pattern will do for JSON here, since a text that needs an escape can be left out.
  for text, used in reply:gmatch('{"text": "([^"\\]*)", "keys": "([^"\\]*)"}') do
    yield(Candidate("lmtool", segment.start, segment.start + #used, text, ""))
  end
end

return translator
