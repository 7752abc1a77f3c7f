// Command provide fetches Kafka for the tests, or says loudly that they will go without.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/decree/decree/internal/local/localkafka"
)

func main() {
	switch _, err := localkafka.ClassPath(); {
	case errors.Is(err, localkafka.ErrUnavailable) && os.Getenv("CI") == "":
		fmt.Fprintf(os.Stderr, "%s\nEvery test on a real Kafka broker is SKIPPED, because\n    %v\n%[1]s\n", strings.Repeat("!", 78), err)
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
