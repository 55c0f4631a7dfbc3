-- The dupefilter, prepended to exchange.lua. Each constructor takes the shard's key prefix and the
-- number of ids so far, and returns a function that adds an id and returns whether it was new.
-- An id is a signed 64-bit integer in decimal, which only Redis, not Lua, can represent exactly.

-- Redis stores a set of up to 512 integers at 8 bytes each. Linear hashing splits one set for
-- every 100 ids. Larger sets would save under a byte an id, and take longer to insert into.
local IDS_PER_SET = 100

local function create_exact_set(prefix, count)
  local set_count = math.floor(count / IDS_PER_SET) + 1
  local round_size = 1
  while round_size * 2 <= set_count do round_size = round_size * 2 end

  local function hash_id(id) return math.abs(tonumber(string.sub(id, -12))) end

  local function split_next_set()
    local source = set_count - round_size
    local key = prefix .. 'seen:' .. source
    local halves = {[source] = {}, [set_count] = {}}
    for _, id in ipairs(redis.call('SMEMBERS', key)) do
      table.insert(halves[hash_id(id) % (round_size * 2)], id)
    end
    redis.call('DEL', key)
    for set_index, ids in pairs(halves) do
      if #ids > 0 then redis.call('SADD', prefix .. 'seen:' .. set_index, unpack(ids)) end
    end
    set_count = set_count + 1
    if set_count == round_size * 2 then round_size = set_count end
  end

  return function(id)
    local set_index = hash_id(id) % (round_size * 2)
    if set_index >= set_count then set_index = set_index - round_size end
    if redis.call('SADD', prefix .. 'seen:' .. set_index, id) == 0 then return false end
    count = count + 1
    if count % IDS_PER_SET == 0 then split_next_set() end
    return true
  end
end

-- A full filter has a false positive rate of 1 in 11,000. Further ids go to a new filter.
local BITS_PER_ID, PROBES = 20, 10

local function create_bloom_filter(prefix, count, capacity)
  local bit_count = capacity * BITS_PER_ID

  local function probe_filter(filter, id, write)
    local digest = redis.sha1hex(id)
    local start = tonumber(string.sub(digest, 1, 12), 16)
    local step = tonumber(string.sub(digest, 13, 24), 16)
    local command = {'BITFIELD', prefix .. 'bloom:' .. filter}
    for n = 1, PROBES do
      table.insert(command, write and 'SET' or 'GET')
      table.insert(command, 'u1')
      table.insert(command, string.format('%d', (start + n * step) % bit_count))
      if write then table.insert(command, '1') end
    end
    return math.min(unpack(redis.call(unpack(command)))) == 1
  end

  return function(id)
    local current = math.floor(count / capacity)
    for filter = 0, current - 1 do
      if probe_filter(filter, id, false) then return false end
    end
    if count % capacity == 0 then
      -- Preallocate, since a string that grows incrementally reserves up to twice its size.
      redis.call('SETBIT', prefix .. 'bloom:' .. current, string.format('%d', bit_count), 0)
    end
    if probe_filter(current, id, true) then return false end
    count = count + 1
    return true
  end
end
