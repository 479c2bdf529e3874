package client

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead.internal/client/bulkheadv1"
)

// ListInstances has three pages, of which the second is empty. On the last it knows only a
// filter's zones, as an older replica might.
func (s *scripted) ListInstances(_ context.Context, request *bulkheadv1.ListInstancesRequest) (*bulkheadv1.ListInstancesResponse, error) {
	one := []*bulkheadv1.Instance{{Id: "i-1"}}
	return map[string]*bulkheadv1.ListInstancesResponse{
		"":  {Instances: one, NextPageToken: "2", AppliedFilter: request.GetFilter()},
		"2": {NextPageToken: "3", AppliedFilter: request.GetFilter()},
		"3": {Instances: one, AppliedFilter: &bulkheadv1.InstanceFilter{Zones: request.GetFilter().GetZones()}},
	}[request.GetPageToken()], nil
}

func TestAnAnswerThatIgnoredSomeOfTheFilterIsAnError(t *testing.T) {
	client, _ := serve(t)
	for _, row := range []struct {
		filter *bulkheadv1.InstanceFilter
		count  int
		code   codes.Code
	}{
		{nil, 2, codes.OK},
		{&bulkheadv1.InstanceFilter{Zones: []string{"a"}}, 2, codes.OK},
		{&bulkheadv1.InstanceFilter{Zones: []string{"a"}, Scopes: []string{"east"}}, 0, codes.Unimplemented},
	} {
		request := &bulkheadv1.ListInstancesRequest{Filter: row.filter}
		listed, err := client.List(t.Context(), request)
		if len(listed) != row.count || status.Code(err) != row.code || request.GetPageToken() != "" {
			t.Errorf("listing by %v gave %v, %v", request, listed, err)
		}
		messages := 0
		err = client.WatchMatching(t.Context(), row.filter, func(*bulkheadv1.WatchInstancesResponse) error {
			messages++
			return nil
		})
		if messages != row.count || status.Code(err) != row.code {
			t.Errorf("watching by %v gave %d messages and %v", row.filter, messages, err)
		}
	}
}
