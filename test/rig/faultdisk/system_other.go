//go:build !linux

package faultdisk

import "errors"

func detach(string) error { return errors.ErrUnsupported }

func killed(uint32) bool { return false }

func supported() error { return errors.ErrUnsupported }
