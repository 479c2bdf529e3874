package client

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead.internal/client/bulkheadv1"
)

// RetryAfter tells how long the provider asked to wait before the call or item is repeated.
func RetryAfter(err error) (time.Duration, bool) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// ItemErr is the gRPC error for one item of a batch or stream, or nil if it had none.
func ItemErr(item *bulkheadv1.ItemError) error {
	if item == nil {
		return nil
	}
	code := codes.Code(item.GetCode())
	if code == codes.OK {
		code = codes.Unknown
	}
	result := status.New(code, item.GetMessage())
	if delay := item.GetRetryAfter(); delay != nil {
		if detailed, err := result.WithDetails(&errdetails.RetryInfo{RetryDelay: delay}); err == nil {
			result = detailed
		}
	}
	return result.Err()
}

// untilAdmitted repeats a call that was refused for load. If the wait would pass the deadline,
// it returns the refusal at once.
func untilAdmitted(ctx context.Context, call func() error) error {
	// A growing, random extra wait keeps callers that were refused together from returning together.
	for extra := 10 * time.Millisecond; ; extra = min(2*extra, time.Second) {
		err := call()
		asked, ok := RetryAfter(err)
		if !ok || status.Code(err) != codes.ResourceExhausted {
			return err
		}
		pause := asked + extra/2 + rand.N(extra)
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < pause {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}
