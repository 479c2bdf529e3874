package cloud

import (
	"sync"
	"time"
)

// The service controller never checks for drift, so a sync does, if it has not for this long.
const oldestRead = 5 * time.Minute

// freshness tells how old a provider's reads of load balancers may be. Until this process first
// synced over this connection, another leader may have written through another replica.
type freshness struct {
	mutex sync.Mutex
	epoch uint64
	since time.Time
}

func (f *freshness) maxAge(epoch uint64) time.Duration {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.since.IsZero() || f.epoch != epoch {
		f.epoch, f.since = epoch, time.Now()
		return 0
	}
	return min(time.Since(f.since), oldestRead)
}
