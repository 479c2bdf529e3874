// Command controllers runs the node, node-lifecycle, route and service controllers of
// k8s.io/cloud-provider on a Bulkhead provider. It has no leader election.
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/cloud-provider/controllers/node"
	"k8s.io/cloud-provider/controllers/nodelifecycle"
	"k8s.io/cloud-provider/controllers/route"
	"k8s.io/cloud-provider/controllers/service"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/metrics/prometheus/controllers"

	"bulkhead.internal/client"
	"bulkhead.internal/client/cloud"
)

const workers = 10

var (
	kubeconfig    = flag.String("kubeconfig", "", "the kubeconfig, unless it runs in the cluster")
	clusterCIDR   = flag.String("cluster-cidr", "", "the range of pod CIDRs; without it there are no routes")
	grace         = flag.Duration("missing-instance-grace", 5*time.Minute, "how long an instance may be absent")
	monitorPeriod = flag.Duration("node-monitor-period", 5*time.Second, "how often Nodes that are not Ready are checked")
	routePeriod   = flag.Duration("route-reconciliation-period", 10*time.Second, "how often routes are checked")
	skipIPv6      = flag.Bool("skip-ipv6-routes", false, "something else routes IPv6 pod CIDRs")
	loadBalancers = flag.Bool("load-balancers", false, "serve Services of the type LoadBalancer")
	clusterName   = flag.String("cluster-name", "kubernetes", "what some parts of load balancers are named after")
)

func main() {
	options := client.Options{ClientID: "go-controllers"}
	options.AddFlags(flag.CommandLine)
	flag.Parse()
	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(options client.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	provider, err := client.New(options)
	if err != nil {
		return err
	}
	defer provider.Close()
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.Burst = 100, 200
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	bulkhead, err := cloud.New(ctx, provider, cloud.Options{
		MissingInstanceGrace: *grace, Kubernetes: kube, SkipIPv6Routes: *skipIPv6, LoadBalancers: *loadBalancers,
	})
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(kube, 0)
	bulkhead.SetInformers(factory)
	nodes := factory.Core().V1().Nodes()
	metrics := controllers.NewControllerManagerMetrics(options.ClientID)

	joiner, err := node.NewCloudNodeController(nodes, kube, bulkhead, 5*time.Minute, workers)
	if err != nil {
		return err
	}
	go joiner.RunWithContext(ctx, metrics)
	lifecycle, err := nodelifecycle.NewCloudNodeLifecycleController(nodes, kube, bulkhead, *monitorPeriod)
	if err != nil {
		return err
	}
	go lifecycle.Run(ctx, metrics)
	if routes, ok := bulkhead.Routes(); ok && *clusterCIDR != "" {
		_, cidr, err := net.ParseCIDR(*clusterCIDR)
		if err != nil {
			return err
		}
		go route.New(routes, kube, nodes, "", []*net.IPNet{cidr}).Run(ctx, *routePeriod, metrics)
	}
	if *loadBalancers {
		services, err := service.New(bulkhead, kube, factory.Core().V1().Services(), nodes, *clusterName, featuregate.NewFeatureGate())
		if err != nil {
			return err
		}
		go services.Run(ctx, workers, metrics)
	}
	factory.Start(ctx.Done())
	<-ctx.Done()
	return nil
}
