-- One exchange between a worker and a shard: applies its links and reports, then leases it work.
--
-- KEYS[1]  the shard's `epoch` key; the other keys share its prefix, and so its hash tag
-- ARGV[1]  an `ExchangeRequest` (messages.py) in JSON
--
-- A URL's entry is in `queue:HOST`, in `leased:HOST`, in `held` (suspended until the next run), or
-- done and only in the seen set. A host with entries is in `ready`, scored by its next allowed
-- request time, or has an `owner`. `strikes` holds each entry's crash count, `memory` each host's
-- `HostState`, and `hungry` the workers that have capacity, scored by their leased host count.
-- `failures` lists the requests that ended in an error or were deferred.
-- A message is applied once, and each link or acknowledgement in it is also idempotent.

local message = cjson.decode(ARGV[1])
local prefix = string.sub(KEYS[1], 1, -#'epoch' - 1)
local worker = message.worker
local call = redis.call
local queues = message.uses_priority and priority_queue or fifo_queue

local ISOLATION_CRASH_COUNT = 2  -- An entry with this crash count is fetched in isolation.
local MAX_RECLAIMED_HOSTS = 100
local MAX_DIGEST_BYTES = 320000
local FAILURE_OUTCOMES = {error = true, deferred = true, crash = true}

if call('GET', KEYS[1]) ~= message.epoch then return {'not-found'} end
if (tonumber(call('HGET', prefix .. 'sequence', worker)) or 0) + 1 ~= message.sequence then
  return {'desynchronized'}
end
-- A new worker id has no sequence number that would reveal a rollback.
if message.sequence == 1 and message.min_send_count > 0 then
  local send_counts = call('HGET', prefix .. 'sendings', message.sender)
  local shard = tonumber(string.match(prefix, '{(%d+)}:$'))
  if not send_counts or cjson.decode(send_counts)[shard + 1] < message.min_send_count then
    return {'desynchronized'}
  end
end
-- At maxmemory, Redis rejects only a script's first write, so that write must allocate memory.
call('HSET', prefix .. 'sequence', worker, message.sequence)

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local has_crash_counts = call('EXISTS', prefix .. 'strikes') == 1
local has_failures = call('EXISTS', prefix .. 'failures') == 1
local count_deltas = {}  -- for `counts`, which describes the shard
local stats = message.stats  -- for `stats`, which describes the run

local function increment(counters, name, amount) counters[name] = (counters[name] or 0) + amount end

local function make_ready(host)
  if call('HEXISTS', prefix .. 'owner', host) == 0 then
    call('ZADD', prefix .. 'ready', 'NX', call('GET', prefix .. 'next:' .. host) or now, host)
  end
end

local function enqueue_entries(host, entries, front)
  queues.push(prefix .. 'queue:' .. host, entries, front)
  increment(count_deltas, 'queued', #entries)
  increment(count_deltas, 'added', #entries)
  make_ready(host)
end

-- Ends `owner`'s lease on `host`. Unacknowledged entries return to the front of the queue.
local function release_host(host, owner, wait_ms, is_crash)
  call('HDEL', prefix .. 'owner', host)
  call('SREM', prefix .. 'hosts:' .. owner, host)
  if wait_ms > 0 then
    call('SET', prefix .. 'next:' .. host, now + wait_ms + 1, 'PX', wait_ms + 1)
  end
  local entries = call('LRANGE', prefix .. 'leased:' .. host, 0, -1)
  if #entries > 0 then
    call('DEL', prefix .. 'leased:' .. host)
    increment(count_deltas, 'leased', -#entries)
    enqueue_entries(host, entries, true)
  elseif call('EXISTS', prefix .. 'queue:' .. host) == 1 then
    make_ready(host)
  end
  for _, entry in ipairs(is_crash and entries or {}) do
    local field = host .. ' ' .. entry
    if (tonumber(call('HGET', prefix .. 'strikes', field)) or 0) < ISOLATION_CRASH_COUNT then
      call('HINCRBY', prefix .. 'strikes', field, 1)
    end
    has_crash_counts = true
  end
end

local function owns_host(host) return call('HGET', prefix .. 'owner', host) == worker end

-- If the lease expired, `entry` is near the front of its queue, and its record is still valid.
local function remove_entry(host, entry)
  if call('LREM', prefix .. 'leased:' .. host, 1, entry) == 1 then
    increment(count_deltas, 'leased', -1)
    return true
  end
  local queue = prefix .. 'queue:' .. host
  if not queues.remove(queue, entry) then return false end
  increment(count_deltas, 'queued', -1)
  if call('EXISTS', queue) == 0 then call('ZREM', prefix .. 'ready', host) end
  return true
end

-- A request is identified by its unique sort key if it has one, or else by its URL.
local function get_failure_field(host, entry)
  return host .. ' ' .. (string.match(entry, '^@[^@]*@') or string.match(entry, '^%S* %S* (%S+)'))
end

local function remove_failure(host, entry)
  return has_failures and call('HDEL', prefix .. 'failures', get_failure_field(host, entry)) == 1
end

-- Moves one URL from its outcome's count to `requeued/`, so that totals need not decrease.
local function uncount_outcome(outcome)
  increment(stats, 'outcome/' .. outcome, -1)
  increment(stats, 'requeued/' .. outcome, 1)
end

local digests_by_host, new_pages = {}, {}
local handlers = {}

function handlers.acknowledge(
  host, entry, outcome, status, media_type, size, digest, is_new_page, requeued_entry
)
  if not remove_entry(host, entry) then return end
  if has_crash_counts then call('HDEL', prefix .. 'strikes', host .. ' ' .. entry) end
  if status > 0 then increment(stats, 'status/' .. status, 1) end
  if outcome == 'retry' then
    increment(stats, 'retries', 1)
    return requeued_entry ~= '' and enqueue_entries(host, {requeued_entry})
  end
  if not FAILURE_OUTCOMES[outcome] then remove_failure(host, entry) end
  increment(stats, 'outcome/' .. outcome, 1)
  if requeued_entry ~= '' then
    call('RPUSH', prefix .. 'held', outcome .. ' ' .. host .. ' ' .. requeued_entry)
    increment(count_deltas, 'held', 1)
  end
  if media_type ~= '' then increment(stats, 'bytes/' .. media_type, size) end
  if digest ~= '' then
    digests_by_host[host] = digests_by_host[host] or {}
    table.insert(digests_by_host[host], digest)
  end
  if is_new_page then increment(new_pages, host, 1) end
end

function handlers.isolate(host, entry)
  if owns_host(host) then call('HINCRBY', prefix .. 'strikes', host .. ' ' .. entry, 1) end
end

function handlers.save_host_state(host, host_state, failure)
  if not owns_host(host) then return end
  call('HSET', prefix .. 'memory', host, host_state)
  if failure == '' then
    call('HDEL', prefix .. 'failing', host)
  else
    call('HSET', prefix .. 'failing', host, failure)
  end
end

function handlers.release_host(host, wait_ms)
  if owns_host(host) then release_host(host, worker, wait_ms) end
end

function handlers.set_page_count(host, count)
  local stored_count = tonumber(call('HGET', prefix .. 'pages', host)) or 0
  new_pages[host] = math.max(new_pages[host] or 0, count - stored_count)
end

function handlers.add_failure(host, entry, failure)
  call('HSET', prefix .. 'failures', get_failure_field(host, entry), failure)
  has_failures = true
end

function handlers.retry_failure(host, entry, outcome)
  if not remove_failure(host, entry) then return end
  -- An error of an earlier run is not in this run's counts.
  local count = tonumber(call('HGET', prefix .. 'stats', 'outcome/' .. outcome)) or 0
  if count + (stats['outcome/' .. outcome] or 0) > 0 then uncount_outcome(outcome) end
  enqueue_entries(host, {entry})
end

function handlers.drop_entries(host, entries)
  local queue = prefix .. 'queue:' .. host
  increment(count_deltas, 'queued', -queues.remove_all(queue, entries))
  if call('EXISTS', queue) == 0 then call('ZREM', prefix .. 'ready', host) end
end

function handlers.rotate_suspended(_, count, removed_lines)
  local is_removed = to_set(removed_lines)
  for _, line in ipairs(call('LPOP', prefix .. 'held', count) or {}) do
    if is_removed[line] then
      increment(count_deltas, 'held', -1)
    else
      call('RPUSH', prefix .. 'held', line)
    end
  end
end

local function lease_entries(host, count)
  local queue = prefix .. 'queue:' .. host
  local entries, crash_counts = queues.pop(queue, count), {}
  if #entries > 0 then
    call('RPUSH', prefix .. 'leased:' .. host, unpack(entries))
    increment(count_deltas, 'queued', -#entries)
    increment(count_deltas, 'leased', #entries)
  end
  for n, entry in ipairs(has_crash_counts and entries or {}) do
    crash_counts[n] = tonumber(call('HGET', prefix .. 'strikes', host .. ' ' .. entry)) or 0
  end
  return {host, entries, crash_counts, queues.get_size(queue)}
end

local function get_digests_key(host)
  return prefix .. 'bodies:' .. message.digest_set .. ':' .. host
end

-- Renew this worker's lease, and reclaim the hosts of an expired one. A score of 0 is no crash.
call('ZADD', prefix .. 'workers', now + message.lease_ms, worker)
for _, abandoned in ipairs(message.abandoned_workers) do
  call('ZADD', prefix .. 'workers', 'XX', 0, abandoned)
end
local expired = call('ZRANGEBYSCORE', prefix .. 'workers', 0, now, 'WITHSCORES', 'LIMIT', 0, 1)
if expired[1] then
  call('HDEL', prefix .. 'sequence', expired[1])
  call('ZREM', prefix .. 'hungry', expired[1])
  local hosts = call('SRANDMEMBER', prefix .. 'hosts:' .. expired[1], MAX_RECLAIMED_HOSTS)
  for _, host in ipairs(hosts) do
    release_host(host, expired[1], 0, expired[2] ~= '0')
    call('SADD', prefix .. 'reclaimed', host)
  end
  if #hosts < MAX_RECLAIMED_HOSTS then call('ZREM', prefix .. 'workers', expired[1]) end
end

-- Queue new links. A link with an empty entry is only marked as seen.
local seen_count = tonumber(call('HGET', prefix .. 'counts', 'seen')) or 0
local is_new = message.bloom > 0 and create_bloom_filter(prefix, seen_count, message.bloom)
  or create_exact_set(prefix, seen_count)
for _, group in ipairs(message.links) do
  local host, front, ids, entries = unpack(group)
  local new_entries = {}
  for n, id in ipairs(ids) do
    if is_new(id) then
      increment(count_deltas, 'seen', 1)
      if entries[n] ~= '' then table.insert(new_entries, entries[n]) end
    end
  end
  if #new_entries > 0 then enqueue_entries(host, new_entries, front) end
end

if message.send_counts ~= '' then
  call('HSET', prefix .. 'sendings', message.sender, message.send_counts)
end

for _, report in ipairs(message.reports) do handlers[report[1]](unpack(report, 2)) end
for host, digests in pairs(digests_by_host) do
  local key = get_digests_key(host)
  if call('APPEND', key, table.concat(digests)) > 2 * MAX_DIGEST_BYTES then
    call('SET', key, call('GETRANGE', key, -MAX_DIGEST_BYTES, -1))
  end
  call('EXPIRE', key, 86400)
end
for host, count in pairs(new_pages) do
  call('HINCRBY', prefix .. 'pages', host, count)
  increment(count_deltas, 'pages', count)
  increment(count_deltas, 'cluster/' .. message.clusters[host], count)
end

if message.requeue_count > 0 then
  for _, line in ipairs(call('LPOP', prefix .. 'held', message.requeue_count) or {}) do
    local outcome, host, entry = string.match(line, '^(%S+) (%S+) (.*)$')
    increment(count_deltas, 'held', -1)
    uncount_outcome(outcome)
    remove_failure(host, entry)
    enqueue_entries(host, {entry})
  end
end

local refills, assignments = {}, {}
for _, refill in ipairs(message.refills) do
  if owns_host(refill[1]) then table.insert(refills, lease_entries(refill[1], refill[2])) end
end
local due_hosts = call('ZRANGEBYSCORE', prefix .. 'ready', 0, now, 'LIMIT', 0, message.host_count)
for _, host in ipairs(due_hosts) do
  call('ZREM', prefix .. 'ready', host)
  call('HSET', prefix .. 'owner', host, worker)
  call('SADD', prefix .. 'hosts:' .. worker, host)
  table.insert(assignments, {
    lease_entries(host, message.batch_size),
    call('HGET', prefix .. 'memory', host) or '',
    call('GETRANGE', get_digests_key(host), -MAX_DIGEST_BYTES, -1),
    tonumber(call('HGET', prefix .. 'pages', host)) or 0,
    call('SREM', prefix .. 'reclaimed', host),
  })
end

-- For load balancing: the lowest leased host count among other live workers that have capacity.
local min_peer_host_count = -1
if message.leased_host_count < 0 then
  call('ZREM', prefix .. 'hungry', worker)
else
  call('ZADD', prefix .. 'hungry', message.leased_host_count + #assignments, worker)
end
local candidates = call('ZRANGE', prefix .. 'hungry', 0, 7, 'WITHSCORES')
for n = #candidates - 1, 1, -2 do
  local heartbeat_ms = call('ZSCORE', prefix .. 'workers', candidates[n]) - message.lease_ms
  if candidates[n] ~= worker and heartbeat_ms > now - 1000 then
    min_peer_host_count = tonumber(candidates[n + 1])
  end
end

if message.leave and call('EXISTS', prefix .. 'hosts:' .. worker) == 0 then
  call('ZREM', prefix .. 'workers', worker)
  call('ZREM', prefix .. 'hungry', worker)
  call('HDEL', prefix .. 'sequence', worker)
end

for key, counters in pairs({counts = count_deltas, stats = stats}) do
  for name, amount in pairs(counters) do
    call('HINCRBY', prefix .. key, name, string.format('%d', amount))
  end
end
local counts =
  call('HMGET', prefix .. 'counts', 'queued', 'leased', 'held', 'added', 'pages', 'revision')
for n = 1, #counts do counts[n] = tonumber(counts[n]) or 0 end
if message.revision > counts[6] then
  call('HSET', prefix .. 'counts', 'revision', message.revision)
end
local ready_host_count = call('ZCOUNT', prefix .. 'ready', 0, now)
return {'ok', refills, assignments, counts, ready_host_count, min_peer_host_count}
