-- Lends tokens from the buckets of one pool, which is the JSON in KEYS[1]. script.rs writes
-- ARGV[1] and reads the answer. Times are in milliseconds.

-- A cluster's claim on a bucket outlasts its latest ask by this long.
local CLAIM_STANDS = 1000
local CLUSTER_STANDS = 30000
local POOL_STANDS = 600000
-- How far the store's clock may run ahead of what the caller expects of it.
local CLOCK_SLACK = 250
-- As in a provider's own bucket: throttling halves the rate once a second, and it grows back.
local ONE_BURST = 1000
local SMALLEST_SCALE = 1 / 8
local RECOVERY = 1 / 30000

-- A restart and a failover both change the replication ID. What was stored under another one may
-- lack the latest loans, so it is dropped. A new pool is empty.
local function load(now)
  local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  assert(history, 'INFO replication has no master_replid, so a failover would go unnoticed')
  local readable, pool = pcall(cjson.decode, redis.call('GET', KEYS[1]) or 'null')
  if readable and type(pool) == 'table' and pool.history == history then
    return pool
  end
  return { history = history, seen = now, clock = 0, buckets = {}, clusters = {} }
end

-- The pool's own clock starts at 0, and follows the store's but for its steps.
local function advance(pool, now, expected)
  local most = math.max(expected - pool.seen, 0) + CLOCK_SLACK
  pool.clock = pool.clock + math.min(math.max(now - pool.seen, 0), most)
  pool.seen = now
end

local function scale_of(bucket, clock)
  return math.min(bucket.scale + (clock - bucket.at) * RECOVERY, 1)
end

-- A bucket's tokens include those that are set aside for claims.
local function refill(bucket, ask, clock)
  local gained = (clock - bucket.at) / 1000 * ask.rate * bucket.scale
  bucket.scale, bucket.at = scale_of(bucket, clock), clock
  if ask.throttled then
    bucket.tokens, gained = 0, 0
    if not bucket.shrunk_at or clock >= bucket.shrunk_at + ONE_BURST then
      bucket.scale, bucket.shrunk_at = math.max(bucket.scale / 2, SMALLEST_SCALE), clock
    end
  end
  bucket.tokens = math.min(bucket.tokens + gained, ask.capacity * bucket.scale)
end

-- Sets the free tokens aside for the clusters that ask, in equal parts, so that asking more often
-- or from more replicas earns nothing. Returns what none of them has room for.
local function divide(bucket, capacity, clock)
  local claims, free = {}, bucket.tokens
  for cluster, claim in pairs(bucket.claims) do
    if clock < claim.at + CLAIM_STANDS then
      table.insert(claims, claim)
    else
      bucket.claims[cluster] = nil
    end
  end
  local room = {}
  for _, claim in ipairs(claims) do
    local most = math.min(math.max(claim.wanted, 1), capacity / #claims)
    claim.credit = math.min(claim.credit, most, free)
    room[claim], free = most - claim.credit, free - claim.credit
  end
  table.sort(claims, function(a, b) return room[a] < room[b] end)
  for index, claim in ipairs(claims) do
    local part = math.min(room[claim], free / (#claims - index + 1))
    claim.credit, free = claim.credit + part, free - part
  end
  return free
end

local function lend(pool, cluster, ask)
  local bucket = pool.buckets[ask.bucket] or { tokens = 0, scale = 1, at = 0, claims = {} }
  pool.buckets[ask.bucket] = bucket
  refill(bucket, ask, pool.clock)
  local claim = bucket.claims[cluster] or { credit = 0 }
  claim.wanted, claim.at, bucket.claims[cluster] = ask.tokens, pool.clock, claim
  local spare = divide(bucket, ask.capacity * bucket.scale, pool.clock)
  local granted = math.min(ask.tokens, claim.credit + spare)
  claim.credit = math.max(claim.credit - granted, 0)
  bucket.tokens = math.max(bucket.tokens - granted, 0)
  return granted
end

local request = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local pool = load(now)
advance(pool, now, request.expected)

local granted, slowed, clusters = {}, {}, {}
for _, ask in ipairs(request.asks) do
  granted[ask.bucket] = lend(pool, request.cluster, ask)
end
for name, bucket in pairs(pool.buckets) do
  local scale = scale_of(bucket, pool.clock)
  slowed[name] = scale < 1 and scale or nil
end
pool.clusters[request.cluster] = { shares = request.shares, at = pool.clock }
for name, cluster in pairs(pool.clusters) do
  if pool.clock < cluster.at + CLUSTER_STANDS then
    table.insert(clusters, cluster.shares)
  else
    pool.clusters[name] = nil
  end
end

-- If this fails, as on a full store or a replica, nothing is lent.
redis.call('SET', KEYS[1], cjson.encode(pool), 'PX', POOL_STANDS)
return cjson.encode({ now, granted, slowed, clusters })
