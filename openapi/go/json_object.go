package exemplar

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
)

// JSONObject is a map of any values. A number in it is a float64, except that an integer of
// magnitude 2^53 or more, which a float64 may round, is a json.Number.
type JSONObject map[string]interface{}

// UnmarshalJSON decodes data without rounding integers.
func (object *JSONObject) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var values map[string]interface{}
	if err := decoder.Decode(&values); err != nil {
		return err
	}
	convertNumbers(values)
	*object = values
	return nil
}

// convertNumbers replaces each json.Number in value by a float64, unless it is a large integer.
func convertNumbers(value interface{}) interface{} {
	switch typed := value.(type) {
	case map[string]interface{}:
		for key, item := range typed {
			typed[key] = convertNumbers(item)
		}
	case []interface{}:
		for index, item := range typed {
			typed[index] = convertNumbers(item)
		}
	case json.Number:
		number, err := typed.Float64()
		if err == nil && (math.Abs(number) < 1<<53 || strings.ContainsAny(typed.String(), ".eE")) {
			return number
		}
	}
	return value
}
