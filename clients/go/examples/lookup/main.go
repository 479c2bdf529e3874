// Command lookup prints the addresses of instances, given their providerIDs or IDs.
//
// It exits with 3 at an absent instance, and with 1 if it cannot tell. With
// OTEL_EXPORTER_OTLP_ENDPOINT set, it exports one trace, which the provider's spans join.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"bulkhead.internal/client"
	"bulkhead.internal/client/bulkheadv1"
)

func main() {
	options := client.Options{ClientID: "go-lookup"}
	options.AddFlags(flag.CommandLine)
	flag.Parse()
	if err := run(context.Background(), options, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		if errors.Is(err, client.ErrAbsent) {
			os.Exit(3)
		}
		os.Exit(1)
	}
}

func run(ctx context.Context, options client.Options, ids []string) error {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "" {
		exporter, err := otlptracegrpc.New(ctx)
		if err != nil {
			return err
		}
		service := resource.NewSchemaless(attribute.String("service.name", options.ClientID))
		traces := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
		defer traces.Shutdown(ctx)
		otel.SetTracerProvider(traces)
	}
	ctx, span := otel.Tracer("lookup").Start(ctx, "lookup")
	defer span.End()

	provider, err := client.New(options)
	if err != nil {
		return err
	}
	defer provider.Close()
	for _, id := range ids {
		instance, err := provider.Lookup(ctx, &bulkheadv1.GetInstanceRequest{ProviderId: id})
		if err != nil {
			return err
		}
		for _, address := range instance.GetAddresses() {
			fmt.Println(instance.GetId(), address.GetType(), address.GetAddress())
		}
	}
	return nil
}
