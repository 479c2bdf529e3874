package client

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"bulkhead.internal/client/bulkheadv1"
)

// List returns the members that match the request's filter, from every page.
func (c *Client) List(ctx context.Context, request *bulkheadv1.ListInstancesRequest) ([]*bulkheadv1.Instance, error) {
	next := &bulkheadv1.ListInstancesRequest{}
	proto.Merge(next, request)
	var all []*bulkheadv1.Instance
	for {
		page, err := c.ListInstances(ctx, next)
		if err != nil {
			return nil, err
		}
		all = append(all, page.GetInstances()...)
		if next.PageToken = page.GetNextPageToken(); next.PageToken == "" {
			return all, nil
		}
	}
}

// WatchMatching is Watch for the instances that match the filter. One that stops matching is
// announced as removed.
func (c *Client) WatchMatching(ctx context.Context, filter *bulkheadv1.InstanceFilter, handle func(*bulkheadv1.WatchInstancesResponse) error) error {
	return receiveAll(ctx, c.WatchInstances, &bulkheadv1.WatchInstancesRequest{Filter: filter}, handle)
}

// checkFilter fails if the provider ignored the request's filter, or a part of it.
func checkFilter(request, reply any) error {
	asked, isFiltered := request.(interface {
		GetFilter() *bulkheadv1.InstanceFilter
	})
	applied, isEchoed := reply.(interface {
		GetAppliedFilter() *bulkheadv1.InstanceFilter
	})
	everything := &bulkheadv1.InstanceFilter{}
	if !isFiltered || !isEchoed || proto.Equal(cmp.Or(asked.GetFilter(), everything), cmp.Or(applied.GetAppliedFilter(), everything)) {
		return nil
	}
	return status.Error(codes.Unimplemented, "the provider is too old for this filter, and ignored it")
}

// filterChecked applies checkFilter to a stream's first message, and ends the stream if that fails.
type filterChecked struct {
	grpc.ClientStream
	cancel  context.CancelFunc
	request any
	checked bool
	refusal error
}

func openFilterChecked(ctx context.Context, open func(context.Context) (grpc.ClientStream, error)) (grpc.ClientStream, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := open(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	return &filterChecked{ClientStream: stream, cancel: cancel}, nil
}

func (s *filterChecked) SendMsg(request any) error {
	s.request = request
	return s.ClientStream.SendMsg(request)
}

func (s *filterChecked) RecvMsg(reply any) error {
	if s.refusal != nil {
		return s.refusal
	}
	err := s.ClientStream.RecvMsg(reply)
	if err == nil && !s.checked {
		s.checked, s.refusal = true, checkFilter(s.request, reply)
		err = s.refusal
	}
	if err != nil {
		s.cancel()
	}
	return err
}
