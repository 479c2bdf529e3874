package cloud

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A run of absences that nobody has added to for this long starts again: the Node was Ready
// meanwhile, or is gone.
const absenceMemory = 2 * time.Minute

// The oldest listing that says whether the provider sees the cluster.
const witnessMaxAge = 30 * time.Second

var errBlind = errors.New("nor any other of the cluster: check the provider's account, region and policy")

// absences times each Node's unbroken run of absent answers.
type absences struct {
	grace time.Duration

	mutex  sync.Mutex
	runs   map[types.UID]run
	pruned time.Time
}

type run struct {
	first, last time.Time
	// The latest listing showed no instance of the cluster, so the run proves nothing.
	blind bool
}

// witness says whether a listing no older than maxAge shows any instance of the cluster.
type witness func(maxAge time.Duration) (bool, error)

func newAbsences(grace time.Duration) *absences {
	return &absences{grace: grace, runs: map[types.UID]run{}}
}

// confirm records one more absence. It returns nil if the instance now counts as gone.
func (a *absences) confirm(node types.UID, now time.Time, seesCluster witness) error {
	lagging := fmt.Errorf("but it may be lagging: waiting for %v in all", a.grace)
	current := a.add(node, now)
	overdue := now.Sub(current.first) - a.grace
	if overdue < 0 {
		return lagging
	}
	// A listing from within the grace would vouch for a provider that has gone blind since.
	sees, err := seesCluster(min(overdue, witnessMaxAge))
	switch {
	case err != nil:
		return fmt.Errorf("and the cluster cannot be listed: %w", err)
	case !sees:
		a.markBlind(node)
		return errBlind
	case current.blind:
		a.reset(node)
		return lagging
	}
	return nil
}

func (a *absences) add(node types.UID, now time.Time) run {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	lapsed := func(_ types.UID, r run) bool { return now.Sub(r.last) > absenceMemory }
	if now.Sub(a.pruned) > absenceMemory {
		maps.DeleteFunc(a.runs, lapsed)
		a.pruned = now
	}
	current, ok := a.runs[node]
	if !ok || lapsed(node, current) {
		current = run{first: now}
	}
	current.last = now
	a.runs[node] = current
	return current
}

func (a *absences) markBlind(node types.UID) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	current := a.runs[node]
	current.blind = true
	a.runs[node] = current
}

func (a *absences) reset(node types.UID) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.runs, node)
}
