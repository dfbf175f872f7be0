-- wrk: POST each line of a file in turn. The second argument gives every request a fresh
-- "impression_id", or an Idempotency-Key.
local bodies, whole, count, sent, fresh, head = {}, {}, 0, 0, nil, nil

local function post(body, header)
  return head .. header .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

function init(args)
  head = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
  fresh = args[2]
  sent = os.time() % 100000 * 1e7
  for line in io.lines(args[1]) do
    count = count + 1
    if fresh then bodies[count] = line else whole[count] = post(line, "") end
  end
end

function request()
  sent = sent + 1
  local at = sent % count + 1
  if fresh == "key" then
    return post(bodies[at], "Idempotency-Key: " .. sent .. "\r\n")
  elseif fresh == "impression" then
    return post('{"impression_id": "' .. sent .. '", ' .. bodies[at]:sub(2), "")
  end
  return whole[at]
end
