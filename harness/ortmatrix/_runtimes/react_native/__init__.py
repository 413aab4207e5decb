"""onnxruntime-react-native, on Linux."""
