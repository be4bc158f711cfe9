"""SQL text to syntax trees and back. Nothing here reads MongoDB."""
