package convert

// VisionConfig describes a vision tower.
type VisionConfig struct{}

func qwenVision(*Config) []Weight { return nil }
