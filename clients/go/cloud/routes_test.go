package cloud

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	cloudprovider "k8s.io/cloud-provider"
)

func TestIPv6IsRefusedByNameOnACloudWithoutItUnlessSkipped(t *testing.T) {
	route := &cloudprovider.Route{TargetNode: "a", DestinationCIDR: "fd00:1::/64"}
	if err := (routes{&Cloud{}}).CreateRoute(t.Context(), "", "", route); err == nil || !strings.Contains(err.Error(), "SkipIPv6Routes") {
		t.Errorf("by default: %v", err)
	}
	skipping := routes{&Cloud{skipsIPv6: true}}
	if err := errors.Join(skipping.CreateRoute(t.Context(), "", "", route), skipping.DeleteRoute(t.Context(), "", route)); err != nil {
		t.Errorf("when skipped: %v", err)
	}
}

func TestABatchOfDeletionsLeavesOutWhoeverHasLeft(t *testing.T) {
	first, second := netip.MustParsePrefix("10.1.1.0/24"), netip.MustParsePrefix("10.1.2.0/24")
	left, leave := context.WithCancel(t.Context())
	leave()
	leaving, leaveLater := context.WithCancel(t.Context())
	defer leaveLater()
	batch := &deletionBatch{done: make(chan struct{}), asked: []deletion{{left, first}, {leaving, second}}}
	var sent []netip.Prefix
	new(deletions).send(batch, func(ctx context.Context, scope []netip.Prefix) map[netip.Prefix]error {
		if ctx.Err() == nil {
			sent = scope
		}
		// The sync ends with any of its callers.
		leaveLater()
		<-ctx.Done()
		return nil
	})
	if !slices.Equal(sent, []netip.Prefix{second}) {
		t.Errorf("sent %v", sent)
	}
}
