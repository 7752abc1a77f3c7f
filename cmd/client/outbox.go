package main

import "github.com/spf13/cobra"

func (a *app) outbox() *cobra.Command { return &cobra.Command{Use: "outbox", Hidden: true} }
