export default () => ({ pile: ["x".repeat(4_000_000)] });
