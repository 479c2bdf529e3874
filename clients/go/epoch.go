package client

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/stats"
)

// Epoch changes with each new connection. Answers of two epochs may come from two providers, with
// other credentials or another account.
func (c *Client) Epoch() uint64 {
	return c.connections.count.Load()
}

// connectionCounter is a stats.Handler that counts the connections made.
type connectionCounter struct{ count atomic.Uint64 }

func (c *connectionCounter) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, began := event.(*stats.ConnBegin); began {
		c.count.Add(1)
	}
}

func (*connectionCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return ctx
}

func (*connectionCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	return ctx
}

func (*connectionCounter) HandleRPC(context.Context, stats.RPCStats) {}
