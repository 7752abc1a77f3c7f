package tracing_test

import (
	"net/http"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/decree/decree/internal/observe/tracing"
)

const ids = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"

func TestARequestThatIsNotSampledAllocatesNothing(t *testing.T) {
	incoming := metadata.NewIncomingContext(t.Context(), metadata.Pairs("user-agent", "grpc-go"))
	allocations := testing.AllocsPerRun(100, func() {
		ctx, call := tracing.Serve(incoming, "call")
		ctx, phase := tracing.Start(tracing.Join(ctx, tracing.Parent(ctx)), "phase")
		phase.Set("key", "value")
		tracing.Call(ctx, nil).End()
		phase.End()
		call.End()
	})
	if allocations != 0 {
		t.Errorf("it takes %v allocations", allocations)
	}
}

func TestANodeThatExportsNothingPassesOnOnlyASampledParent(t *testing.T) {
	for given, want := range map[string]string{ids + "-01": ids + "-01", ids + "-00": "", "01\r\nX: y": "", "": ""} {
		ctx, _ := tracing.Serve(metadata.NewIncomingContext(t.Context(), metadata.Pairs("traceparent", given)), "call")
		headers := http.Header{}
		if tracing.Call(ctx, headers); headers.Get("Traceparent") != want {
			t.Errorf("%q goes on as %q, want %q", given, headers.Get("Traceparent"), want)
		}
	}
}
