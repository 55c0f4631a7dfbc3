-- Syncs an add-on spider's cookies: stores one worker's changes, and returns those of the others.
--
-- KEYS[1]  the encrypted cookies by id    KEYS[2]  their ids, scored by the version of each change
-- ARGV[1]  JSON: changes (id to encrypted cookie), since_version (the last version that was read)

local message = cjson.decode(ARGV[1])
local version = tonumber(redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]) or 0
local remote_changes = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], message.since_version + 1, '+inf')) do
  if not message.changes[id] then table.insert(remote_changes, redis.call('HGET', KEYS[1], id)) end
end
for id, ciphertext in pairs(message.changes) do
  version = version + 1
  redis.call('HSET', KEYS[1], id, ciphertext)
  redis.call('ZADD', KEYS[2], version, id)
end
return {version, remote_changes}
