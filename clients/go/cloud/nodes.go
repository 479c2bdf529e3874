package cloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
)

// allNodes are the informer's.
func (c *Cloud) allNodes() ([]*v1.Node, error) {
	if c.nodes == nil {
		return nil, errors.New("routes and load balancers need Cloud.SetInformers")
	}
	if !c.nodes.Informer().HasSynced() {
		return nil, errors.New("the list of Nodes has not synced")
	}
	return c.nodes.Lister().List(labels.Everything())
}

// liveNodes lists the Nodes from the API server. An informer that has synced once says so for
// ever, and one that has lost its watch lacks the newest Nodes, whose routes then look unwanted.
type liveNodes struct {
	list func(context.Context) (*v1.NodeList, error)

	mutex sync.Mutex
	began time.Time
	nodes []*v1.Node
}

func newLiveNodes(kube kubernetes.Interface) *liveNodes {
	return &liveNodes{list: func(ctx context.Context) (*v1.NodeList, error) {
		return kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	}}
}

// get returns a list that began after the call. Callers that wait together share one.
func (l *liveNodes) get(ctx context.Context) ([]*v1.Node, error) {
	asked := time.Now()
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if !l.began.After(asked) {
		began := time.Now()
		list, err := l.list(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot list the Nodes, so no route is changed: %w", err)
		}
		l.began, l.nodes = began, nil
		for _, node := range list.Items {
			// Only what routes depend on is kept.
			meta := metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, Annotations: node.Annotations}
			l.nodes = append(l.nodes, &v1.Node{ObjectMeta: meta, Spec: node.Spec})
		}
	}
	return slices.Clone(l.nodes), nil
}
