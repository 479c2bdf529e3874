package cloud

import (
	"context"
	"net/netip"
	"sync"
	"time"
)

const (
	// The route controller starts all the deletions of a pass at once.
	gatherTime = 100 * time.Millisecond
	// The most CIDRs that a sync's scope may hold.
	maxScope = 64
)

// deletions joins those that are asked for together into one sync. OCI writes a table whole, and
// may refuse one with a rule whose target is gone, so two such rules can only go together.
type deletions struct {
	mutex     sync.Mutex
	gathering *deletionBatch
}

type deletionBatch struct {
	asked []deletion
	done  chan struct{}
	// Set before done is closed.
	failures map[netip.Prefix]error
}

type deletion struct {
	ctx         context.Context
	destination netip.Prefix
}

// syncDeletions returns the error of each destination that failed.
type syncDeletions func(context.Context, []netip.Prefix) map[netip.Prefix]error

func (d *deletions) delete(ctx context.Context, destination netip.Prefix, send syncDeletions) error {
	d.mutex.Lock()
	batch := d.gathering
	if batch == nil || len(batch.asked) == maxScope {
		batch = &deletionBatch{done: make(chan struct{})}
		d.gathering = batch
		time.AfterFunc(gatherTime, func() { d.send(batch, send) })
	}
	batch.asked = append(batch.asked, deletion{ctx, destination})
	d.mutex.Unlock()

	select {
	case <-batch.done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return batch.failures[destination]
}

// send stops as soon as any caller leaves, since that one's route must then stay.
func (d *deletions) send(batch *deletionBatch, send syncDeletions) {
	defer close(batch.done)
	d.mutex.Lock()
	if d.gathering == batch {
		d.gathering = nil
	}
	d.mutex.Unlock()

	// The first caller's values carry the trace.
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch.asked[0].ctx))
	defer cancel()
	var scope []netip.Prefix
	for _, asked := range batch.asked {
		if asked.ctx.Err() == nil {
			scope = append(scope, asked.destination)
			defer context.AfterFunc(asked.ctx, cancel)()
		}
	}
	if len(scope) > 0 {
		batch.failures = send(ctx, scope)
	}
}
