package helpers

import "time"

func Today() string { return stamp().Format(time.DateOnly) }

func stamp() time.Time { return time.Now() }

func Double(n int) int { return 2 * n }
