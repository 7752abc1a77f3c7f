// Command each makes a target in every SDK whose language is installed, and says loudly which it skips.
// With no target it only says that.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/decree/decree/internal/local/localsdk"
)

func main() {
	ctx, status := context.Background(), 0
	for _, sdk := range localsdk.All {
		var err error
		if len(os.Args) > 1 {
			err = sdk.Make(ctx, os.Stdout, os.Args[1:]...)
		} else {
			err = sdk.Check(ctx)
		}
		if localsdk.Skippable(err) {
			fmt.Fprintf(os.Stderr, "%s\nEvery check and test of an SDK is SKIPPED, because\n    %v\n%[1]s\n", strings.Repeat("!", 78), err)
		} else if err != nil {
			fmt.Fprintln(os.Stderr, err)
			status = 1
		}
	}
	os.Exit(status)
}
