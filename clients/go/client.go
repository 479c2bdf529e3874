// Package client calls a Bulkhead provider.
//
// Every call passes on W3C trace context, and waits out a refusal for load for as long as the
// provider asks and the deadline allows. A listing or watch whose filter the provider ignored fails
// with codes.Unimplemented.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"bulkhead.internal/client/bulkheadv1"
)

// ErrAbsent means that a complete read of the cloud did not show the instance. Every other error
// means that nothing is known about it.
var ErrAbsent = errors.New("the cloud shows no such instance")

const defaultTimeout = 30 * time.Second

// Client is safe for concurrent use. It embeds the generated clients, so it has every call of
// the contract.
type Client struct {
	bulkheadv1.InstanceServiceClient
	bulkheadv1.RouteServiceClient
	bulkheadv1.IdentityServiceClient
	bulkheadv1.LoadBalancerServiceClient

	conn        *grpc.ClientConn
	connections *connectionCounter
}

// New checks the options. It connects at the first call, and again after a failure.
func New(options Options) (*Client, error) {
	target, transport, err := options.dialSettings()
	if err != nil {
		return nil, err
	}
	named := func(ctx context.Context) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "x-client-id", cmp.Or(options.ClientID, "go-client"))
	}
	unary := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(named(ctx), cmp.Or(options.Timeout, defaultTimeout))
		defer cancel()
		if err := untilAdmitted(ctx, func() error { return invoke(ctx, method, request, reply, conn, opts...) }); err != nil {
			return err
		}
		return checkFilter(request, reply)
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return openFilterChecked(named(ctx), func(ctx context.Context) (grpc.ClientStream, error) {
			return open(ctx, desc, conn, method, opts...)
		})
	}
	// gRPC's own back-off reaches two minutes, and a provider restarts in a second.
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second}
	connections := &connectionCounter{}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		// A page of a thousand instances with many tags passes gRPC's default of 4 MiB.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)),
		grpc.WithStatsHandler(otelgrpc.NewClientHandler(otelgrpc.WithPropagators(propagation.TraceContext{}))),
		grpc.WithStatsHandler(connections),
		grpc.WithUnaryInterceptor(unary),
		grpc.WithStreamInterceptor(stream),
	)
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", options.Endpoint, err)
	}
	return &Client{
		InstanceServiceClient:     bulkheadv1.NewInstanceServiceClient(conn),
		RouteServiceClient:        bulkheadv1.NewRouteServiceClient(conn),
		IdentityServiceClient:     bulkheadv1.NewIdentityServiceClient(conn),
		LoadBalancerServiceClient: bulkheadv1.NewLoadBalancerServiceClient(conn),
		conn:                      conn,
		connections:               connections,
	}, nil
}

// Close ends the connection and the calls on it.
func (c *Client) Close() error {
	return c.conn.Close()
}

// Lookup gives one of three answers: the instance, an error that is ErrAbsent, or another error.
// An IP address is never absent.
func (c *Client) Lookup(ctx context.Context, request *bulkheadv1.GetInstanceRequest) (*bulkheadv1.Instance, error) {
	response, err := c.GetInstance(ctx, request)
	switch {
	case status.Code(err) == codes.NotFound:
		return nil, fmt.Errorf("%w: %q", ErrAbsent, cmp.Or(request.GetProviderId(), request.GetNodeName()))
	case err != nil:
		return nil, err
	case response.GetInstance() == nil:
		return nil, status.Error(codes.Unknown, "the provider's answer holds no instance")
	}
	return response.GetInstance(), nil
}

// Watch calls handle with each message of WatchInstances, until ctx ends, the stream fails or
// handle does. After codes.Aborted or codes.Unavailable, call it again for a new snapshot.
func (c *Client) Watch(ctx context.Context, handle func(*bulkheadv1.WatchInstancesResponse) error) error {
	return c.WatchMatching(ctx, nil, handle)
}

// Sync calls handle with each result of SyncRoutes, until all have come or handle fails.
func (c *Client) Sync(ctx context.Context, request *bulkheadv1.SyncRoutesRequest, handle func(*bulkheadv1.SyncRoutesResponse) error) error {
	return receiveAll(ctx, c.SyncRoutes, request, handle)
}

// Balance calls handle with each result of SyncLoadBalancers, until all have come or handle fails.
func (c *Client) Balance(ctx context.Context, request *bulkheadv1.SyncLoadBalancersRequest, handle func(*bulkheadv1.SyncLoadBalancersResponse) error) error {
	return receiveAll(ctx, c.SyncLoadBalancers, request, handle)
}

func receiveAll[Request, Response any](
	ctx context.Context,
	open func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request *Request,
	handle func(*Response) error,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stream grpc.ServerStreamingClient[Response]
	var message *Response
	// A stream's refusal arrives in place of its first message.
	err := untilAdmitted(ctx, func() (err error) {
		if stream, err = open(ctx, request); err == nil {
			message, err = stream.Recv()
		}
		return err
	})
	for ; err == nil; message, err = stream.Recv() {
		if err := handle(message); err != nil {
			return err
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
