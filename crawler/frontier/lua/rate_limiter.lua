-- Grants permits that all workers share: for a host, for an IP address, and for the page budget.
--
-- KEYS[1]  the `claims` key: URLs being fetched under the budget, scored by their expiry time
-- ARGV[1]  JSON: requested_permits (a `Permit` each, see rate_limiter.py), released_permits
--          ([permit, ms since its release] each), released_claims, page_count (stored so far, as
--          this worker knows it), max_pages, address_delay_ms, max_wait_ms, claim_timeout_ms
--
-- Returns, for each requested permit, the milliseconds to wait, BUDGET_EXHAUSTED or RETRY_LATER.
-- Running a message twice only wastes a permit.
--
-- The hash `host:HOST` has `taker`, the permit in use; `free`, when the next request may start;
-- `gap`, the delay that the host's owner last set; and `next`, the permit that is first in line
-- until `next_until`.

local BUDGET_EXHAUSTED, RETRY_LATER = -1, -2
local MAX_RESERVATION_MS = 200  -- A host is reserved at most this far ahead.
local WAITER_TIMEOUT_MS = 500  -- A permit stays first in line this long after its last request.
local HOST_TTL_MS = 60000

local message = cjson.decode(ARGV[1])
local claims = KEYS[1]
local prefix = string.sub(claims, 1, -#'claims' - 1)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local page_count = 0
if message.max_pages > 0 then
  page_count = math.max(message.page_count, tonumber(redis.call('GET', prefix .. 'pages')) or 0)
  redis.call('SET', prefix .. 'pages', page_count)
  redis.call('ZREMRANGEBYSCORE', claims, 0, now)
  for _, claim in ipairs(message.released_claims) do redis.call('ZREM', claims, claim) end
end

local function read_host(permit)
  local key = prefix .. 'host:' .. permit.host
  local fields = redis.call('HMGET', key, 'taker', 'free', 'gap', 'next', 'next_until')
  return {
    key = key,
    permit_id = fields[1] or '',
    available_at = tonumber(fields[2]) or 0,
    delay_ms = tonumber(fields[3]) or 0,
    next_permit_id = (tonumber(fields[5]) or 0) > now and fields[4] or permit.id,
  }
end

-- Blocks other permits for `host` until its delay after `end_time` has passed.
local function reserve_host(host, permit, permit_id, end_time)
  local delay_ms = math.ceil(permit.delay * 1000)
  if permit.is_owner then host.delay_ms = delay_ms end
  local available_at = end_time + math.max(delay_ms, host.delay_ms) + 1
  redis.call('HSET', host.key, 'taker', permit_id, 'free', available_at, 'gap', host.delay_ms)
  redis.call('PEXPIREAT', host.key, available_at + HOST_TTL_MS)
end

for _, released in ipairs(message.released_permits) do
  local permit, host = released[1], read_host(released[1])
  if host.permit_id == permit.id then reserve_host(host, permit, '', now - released[2]) end
end

local function grant_permit(permit)
  if permit.claim ~= '' then
    if page_count >= message.max_pages then return BUDGET_EXHAUSTED end
    local is_full = page_count + redis.call('ZCARD', claims) >= message.max_pages
    if is_full and not redis.call('ZSCORE', claims, permit.claim) then return RETRY_LATER end
  end
  local wait_ms, host = 0, permit.host ~= '' and read_host(permit)
  if host and host.permit_id ~= permit.id then
    if host.next_permit_id ~= permit.id then return RETRY_LATER end
    wait_ms = math.max(0, host.available_at - now)
    if wait_ms > (host.permit_id == '' and MAX_RESERVATION_MS or 0) then
      redis.call('HSET', host.key, 'next', permit.id, 'next_until', now + WAITER_TIMEOUT_MS)
      return RETRY_LATER
    end
    redis.call('HDEL', host.key, 'next', 'next_until')
  end
  if permit.address ~= '' then
    local key = prefix .. 'address:' .. permit.address
    wait_ms = math.max(wait_ms, (tonumber(redis.call('GET', key)) or 0) - now)
    if wait_ms > message.max_wait_ms then return wait_ms end
    local ttl_ms = wait_ms + message.address_delay_ms
    redis.call('SET', key, now + ttl_ms, 'PX', ttl_ms)
  end
  if host then
    reserve_host(host, permit, permit.id, now + wait_ms + math.ceil(permit.timeout_seconds * 1000))
  end
  if permit.claim ~= '' then
    redis.call('ZADD', claims, now + wait_ms + message.claim_timeout_ms, permit.claim)
  end
  return wait_ms
end

local results = {}
for n, permit in ipairs(message.requested_permits) do results[n] = grant_permit(permit) end
return results
