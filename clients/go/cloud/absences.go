package cloud

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A run of absences that nobody has added to for this long is forgotten: its Node is gone.
const absenceMemory = 24 * time.Hour

// The oldest listing that says whether the provider sees the cluster.
const listingMaxAge = 30 * time.Second

var errBlind = errors.New("nor any other of the cluster: check the provider's account, region and policy")

// absences times each Node's unbroken run of absent answers.
type absences struct {
	grace time.Duration
	// epoch tells one connection to the provider from the next.
	epoch func() uint64

	mutex  sync.Mutex
	runs   map[types.UID]run
	pruned time.Time
}

type run struct {
	first, last time.Time
	// The connection that gave every answer of the run.
	epoch uint64
	// When the Node's Ready condition last changed. Nobody asks about a Ready Node, so only this
	// shows that it was Ready between two answers.
	readyChanged time.Time
	// The latest listing showed no instance of the cluster, so the run proves nothing.
	blind bool
}

// clusterCheck says whether a listing no older than maxAge shows any instance of the cluster.
type clusterCheck func(maxAge time.Duration) (bool, error)

func newAbsences(grace time.Duration, epoch func() uint64) *absences {
	return &absences{grace: grace, epoch: epoch, runs: map[types.UID]run{}}
}

// confirm records one more absence. It returns nil if the instance now counts as gone. Every
// absence so far may date from before the provider could see the cluster, so the last word goes to
// stillAbsent, which reads the instance after the listing.
func (a *absences) confirm(node *v1.Node, now time.Time, seesCluster clusterCheck, stillAbsent func() bool) error {
	lagging := fmt.Errorf("but it may be lagging: waiting for %v in all", a.grace)
	current := a.add(node, now)
	overdue := now.Sub(current.first) - a.grace
	if overdue < 0 {
		return lagging
	}
	// A listing from within the grace would vouch for a provider that has gone blind since.
	sees, err := seesCluster(min(overdue, listingMaxAge))
	switch {
	case err != nil:
		return fmt.Errorf("and the cluster cannot be listed: %w", err)
	case !sees:
		a.markBlind(node.UID)
		return errBlind
	case current.blind || !stillAbsent() || a.epoch() != current.epoch:
		a.reset(node.UID)
		return lagging
	}
	return nil
}

func (a *absences) add(node *v1.Node, now time.Time) run {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	lapsed := func(_ types.UID, r run) bool { return now.Sub(r.last) > absenceMemory }
	if now.Sub(a.pruned) > absenceMemory {
		maps.DeleteFunc(a.runs, lapsed)
		a.pruned = now
	}
	current, ok := a.runs[node.UID]
	epoch, changed := a.epoch(), readyChanged(node)
	if !ok || lapsed(node.UID, current) || current.epoch != epoch || !current.readyChanged.Equal(changed) {
		current = run{first: now, epoch: epoch, readyChanged: changed}
	}
	current.last = now
	a.runs[node.UID] = current
	return current
}

func readyChanged(node *v1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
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
