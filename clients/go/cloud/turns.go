package cloud

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"bulkhead.internal/client/bulkheadv1"
)

// turns runs one call at a time for each Service. The service controller updates backends beside
// its other work on the same Service.
type turns struct {
	mutex sync.Mutex
	byUID map[types.UID]*turn
}

type turn struct {
	// Nil before the first EnsureLoadBalancer, and once a deletion has begun.
	ensured *bulkheadv1.LoadBalancerSpec

	all   *turns
	uid   types.UID
	mutex sync.Mutex
	// Those that hold or wait for it. Guarded by all.mutex.
	callers int
}

func (t *turns) take(uid types.UID) *turn {
	t.mutex.Lock()
	if t.byUID == nil {
		t.byUID = map[types.UID]*turn{}
	}
	if t.byUID[uid] == nil {
		t.byUID[uid] = &turn{all: t, uid: uid}
	}
	taken := t.byUID[uid]
	taken.callers++
	t.mutex.Unlock()
	taken.mutex.Lock()
	return taken
}

func (t *turn) end() {
	defer t.mutex.Unlock()
	t.all.mutex.Lock()
	defer t.all.mutex.Unlock()
	if t.callers--; t.callers == 0 && t.ensured == nil {
		delete(t.all.byUID, t.uid)
	}
}
