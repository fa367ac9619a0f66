"""The service: configuration, workers, store, MQTT, dashboard and command line."""
