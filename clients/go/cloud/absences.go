package cloud

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A run of absences that nobody has added to for this long starts again: the Node was Ready
// meanwhile, or is gone.
const absenceMemory = 2 * time.Minute

// absences times each Node's unbroken run of absent answers.
type absences struct {
	grace time.Duration

	mutex  sync.Mutex
	runs   map[types.UID]run
	pruned time.Time
}

type run struct{ first, last time.Time }

func newAbsences(grace time.Duration) *absences {
	return &absences{grace: grace, runs: map[types.UID]run{}}
}

// add records one more absence, and returns how long the run has lasted.
func (a *absences) add(node types.UID, now time.Time) time.Duration {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	lapsed := func(_ types.UID, r run) bool { return now.Sub(r.last) > absenceMemory }
	if now.Sub(a.pruned) > absenceMemory {
		maps.DeleteFunc(a.runs, lapsed)
		a.pruned = now
	}
	current, ok := a.runs[node]
	if !ok || lapsed(node, current) {
		current.first = now
	}
	current.last = now
	a.runs[node] = current
	return now.Sub(current.first)
}

func (a *absences) reset(node types.UID) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.runs, node)
}
