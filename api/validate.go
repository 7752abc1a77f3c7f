package api

import (
	"errors"
	"fmt"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
)

// OperationError is what is wrong with one operation of a request.
type OperationError struct {
	// Position counts from 1.
	Position int
	Err      error
}

func (e *OperationError) Error() string { return fmt.Sprintf("operation %d: %v", e.Position, e.Err) }

func (e *OperationError) Unwrap() error { return e.Err }

// Validate checks a request's operations against the limits. Clients call it
// for an early error, and nodes because they must.
func Validate(operations []*Operation) error {
	if len(operations) == 0 {
		return errors.New("the request has no operations")
	}
	if len(operations) > MaxOperations {
		return fmt.Errorf("the request has %d operations; the limit is %d", len(operations), MaxOperations)
	}
	bytes, scans := 0, 0
	for i, operation := range operations {
		size, err := operation.validate()
		if operation.GetScan() != nil || operation.GetCheck().GetScanVersion() != "" {
			scans++
		}
		switch bytes += size; {
		case err != nil:
		case bytes > MaxRequestBytes:
			err = fmt.Errorf("the request passes the limit of %d MiB here", MaxRequestBytes>>20)
		case scans > MaxScans:
			err = fmt.Errorf("the request passes the limit of %d scans here", MaxScans)
		}
		if err != nil {
			return &OperationError{i + 1, err}
		}
	}
	return nil
}

// validate also returns the bytes of the operation's keys and values.
func (x *Operation) validate() (int, error) {
	switch kind := x.GetKind().(type) {
	case *Operation_Get:
		return validateParts(kind.Get, kind.Get.GetKey(), 0)
	case *Operation_Delete:
		return validateParts(kind.Delete, kind.Delete.GetKey(), 0)
	case *Operation_Put:
		if !utf8.ValidString(kind.Put.GetValue()) {
			return 0, errors.New("the value is not UTF-8; send it as a binary value")
		}
		return validateParts(kind.Put, kind.Put.GetKey(), len(kind.Put.GetValue())+len(kind.Put.GetBinaryValue()))
	case *Operation_Add:
		if add := kind.Add; add != nil && add.Min != nil && add.Max != nil && add.GetMin() > add.GetMax() {
			return 0, fmt.Errorf("min %d is above max %d", add.GetMin(), add.GetMax())
		}
		return validateParts(kind.Add, kind.Add.GetKey(), 0)
	case *Operation_Scan:
		return len(kind.Scan.GetPrefix()) + len(kind.Scan.GetAfter()), errors.Join(validateFields(kind.Scan),
			validateText("prefix", kind.Scan.GetPrefix()), validateText("key to start after", kind.Scan.GetAfter()))
	case *Operation_Check:
		return kind.Check.validate()
	case *Operation_Emit:
		return kind.Emit.validateOperation()
	case *Operation_Workflow:
		return proto.Size(kind.Workflow), kind.Workflow.Validate()
	default:
		return 0, errors.New("it is none of get, scan, check, put, delete, add, emit and workflow")
	}
}

func (x *Check) validate() (int, error) {
	switch x.GetTest().(type) {
	case nil:
		return 0, errors.New("the check has no test")
	case *Check_ScanVersion:
		if x.GetScanVersion() == "" {
			return 0, errors.New("the version is empty")
		}
		return len(x.GetKey()), errors.Join(validateFields(x), validateText("prefix", x.GetKey()))
	}
	if !utf8.ValidString(x.GetEquals()) || !utf8.ValidString(x.GetDiffers()) {
		return 0, errors.New("the value to compare with is not UTF-8")
	}
	return validateParts(x, x.GetKey(), len(x.GetEquals())+len(x.GetEqualsBinary())+len(x.GetDiffers()))
}

func validateParts(message proto.Message, key string, valueBytes int) (int, error) {
	if err := ValidateKey(key); err != nil {
		return 0, err
	}
	if valueBytes > MaxValueBytes {
		return 0, fmt.Errorf("the value has %d bytes; the limit is %d MiB", valueBytes, MaxValueBytes>>20)
	}
	return len(key) + valueBytes, validateFields(message)
}

// validateFields keeps a newer client's condition from being dropped in silence.
func validateFields(message proto.Message) error {
	if len(message.ProtoReflect().GetUnknown()) > 0 {
		return errors.New("it has a field that this version of Decree does not know")
	}
	return nil
}

// ValidateKey checks that a key is UTF-8, not empty and within the limit.
func ValidateKey(key string) error {
	if key == "" {
		return errors.New("the key is empty")
	}
	return validateText("key", key)
}

func validateText(what, text string) error {
	if len(text) > MaxKeyBytes {
		return fmt.Errorf("the %s has %d bytes; the limit is %d KiB", what, len(text), MaxKeyBytes>>10)
	}
	if !utf8.ValidString(text) {
		return fmt.Errorf("the %s is not UTF-8", what)
	}
	return nil
}

// ValidateName checks a request's name, which may be empty.
func ValidateName(name string) error {
	if len(name) > MaxNameBytes {
		return fmt.Errorf("the name has %d bytes; the limit is %d", len(name), MaxNameBytes)
	}
	for _, r := range name {
		if r == utf8.RuneError || unicode.IsControl(r) {
			return errors.New("the name must be UTF-8 text without control characters")
		}
	}
	return nil
}

// Writes reports whether the operation may change a key or a run, or emits an event.
func (x *Operation) Writes() bool {
	return x.GetPut() != nil || x.GetDelete() != nil || x.GetAdd() != nil || x.GetEmit() != nil || x.GetWorkflow() != nil
}
