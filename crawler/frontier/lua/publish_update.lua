-- Appends scope rules, sets fields of the crawl state, and increments the state's revision so that
-- workers reload both.
--
-- KEYS[1]  the state    KEYS[2]  the scope rules as a list    KEYS[3]  the same rules as a set
-- ARGV[1]  JSON: rules, fields

local message = cjson.decode(ARGV[1])
redis.call('HINCRBY', KEYS[1], 'revision', 1)
for _, rule in ipairs(message.rules) do
  if redis.call('SADD', KEYS[3], rule) == 1 then redis.call('RPUSH', KEYS[2], rule) end
end
for name, value in pairs(message.fields) do redis.call('HSET', KEYS[1], name, value) end
